"""The request schema of each endpoint, and its execution on a model.

A class's docstring is its endpoint's OpenAPI summary. No field is interpreted as a file path: an
image is sent as bytes, and `allow` and `deny` are lists of keys.
"""

import io
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator
from pydantic.types import Base64Bytes

from kinvec.errors import InputError, KinvecError, UnknownKeyError
from kinvec.model.hits import Hits
from kinvec.model.model import Model
from kinvec.model.product_verification import VerificationResult, check
from kinvec.server import limits
from kinvec.server.responses import HitsResponse, JsonObject, ScoreResponse, VectorResponse

_MAX_FAST_QUERY_SIZE = 100  # the maximum k, text length and history length of a fast query
_MAX_FAST_ANALOGY_KEYS = 10


def create_length_constraint(max_length: int, min_length: int = 0) -> object:
    """Return the `Annotated` metadata for a list whose validation stops at its first error."""
    return Field(min_length=min_length, max_length=max_length, fail_fast=True)


ShortString = Annotated[str, Field(max_length=limits.MAX_KEY_LENGTH)]
Key = ShortString | int
KeyList = Annotated[list[Key], create_length_constraint(limits.MAX_QUERY_KEYS)]
FilterList = Annotated[list[Key], create_length_constraint(limits.MAX_LIST_LENGTH)]
AttributeList = Annotated[list[ShortString], create_length_constraint(limits.MAX_CONDITIONS)]
AttributeMapping = Annotated[
    dict[ShortString, ShortString | bool | int | FiniteFloat | AttributeList | None],
    Field(max_length=limits.MAX_CONDITIONS),
]
ImageBytes = Annotated[Base64Bytes, Field(strict=False, description="base64-encoded image file")]
CropBox = Annotated[list[FiniteFloat], create_length_constraint(4, 4)]


class RequestBody(BaseModel):
    """A strictly typed JSON object that rejects unknown fields."""

    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_field_count(cls, raw_body: object) -> object:
        """Return `raw_body`, or raise ValueError if it exceeds `limits.MAX_FIELDS` fields.

        Otherwise pydantic would create an error for each unknown field.
        """
        if isinstance(raw_body, dict) and len(raw_body) > limits.MAX_FIELDS:
            raise ValueError(
                f"an object must have at most {limits.MAX_FIELDS} fields; got {len(raw_body):,}"
            )
        return raw_body


class Query(RequestBody):
    """The base class of queries. A subclass overrides `execute_query` or `execute_batch`."""

    response_model: ClassVar[type] = HitsResponse
    input_fields: ClassVar[tuple[str, ...]] = ()  # alternatives, of which exactly one must be set
    url_fields: ClassVar[tuple[str, ...]] = ()  # the fields that a GET request accepts
    requires_known_keys: ClassVar[bool] = True  # whether an unknown key is a 404 outside a batch

    @model_validator(mode="after")
    def _check_input_fields(self) -> Self:
        input_count = sum(getattr(self, name) is not None for name in self.input_fields)
        if self.input_fields and input_count != 1:
            raise ValueError(
                f"exactly one of {', '.join(self.input_fields)} is required; got {input_count}"
            )
        return self

    @property
    def input_field(self) -> str:
        """The name in `input_fields` whose field is set, or "" if there are no alternatives."""
        for name in self.input_fields:
            if getattr(self, name) is not None:
                return name
        return ""

    @property
    def batch_key(self) -> Hashable:
        """A value that is equal for the queries that one `execute_batch` call can combine."""
        return id(self)

    @property
    def is_fast(self) -> bool:
        """Whether the query is within the size limits for inline execution on the event loop."""
        return False

    @property
    def max_hit_count(self) -> int:
        """The query's contribution to `limits.MAX_BATCH_HITS`."""
        return 1

    @property
    def image_count(self) -> int:
        """The query's contribution to `limits.MAX_IMAGES`."""
        return 0

    def execute_query(self, model: Model) -> JsonObject:
        """Return the response body for this query."""
        raise NotImplementedError

    def execute_batch(self, model: Model, queries: Sequence[Self]) -> list[JsonObject]:
        """Return a response body for each of `queries`, which have this query's `batch_key`."""
        return [query.execute_query(model) for query in queries]

    def create_unknown_key_error(self, model: Model, key: str, suggest: bool) -> KinvecError:
        """Return the error for `key`, with similar keys if `suggest` and `key` is no user id.

        Suggestions for a user id would disclose other users' ids.
        """
        if suggest and key != str(getattr(self, "user", None)):
            return model.key_resolver.make_unknown_key_error(key)
        return UnknownKeyError(key, [])


class TopKQuery(Query):
    """A query for the top k keys that pass `allow` and `deny`."""

    k: int = Field(10, ge=1, le=limits.MAX_K, description="number of results")
    allow: FilterList | None = Field(None, description="allowlist: the only candidate keys")
    deny: FilterList | None = Field(None, description="denylist: keys to exclude")

    @property
    def max_hit_count(self) -> int:
        return self.k


class SearchQuery(TopKQuery):
    """A top-k query over embeddings, which is vectorized across queries with equal options."""

    where: Annotated[list[ShortString], create_length_constraint(limits.MAX_CONDITIONS)] | None = (
        Field(
            None, description="attribute filters for a catalog, such as city=Seattle or price<100"
        )
    )
    exact: bool | None = Field(
        None, description="true forces exact search, and false forces the approximate index"
    )

    @property
    def option_values(self) -> tuple[object, ...]:
        """The values of the optional fields that apply to a whole batch."""
        return self.allow, self.deny, self.where, self.exact

    @property
    def has_small_input(self) -> bool:
        """Whether the input length is within the query type's limit for `is_fast`."""
        raise NotImplementedError

    @property
    def batch_key(self) -> Hashable:
        return self.input_field, self.k, repr(self.option_values)

    @property
    def is_fast(self) -> bool:
        option_values = self.option_values
        has_options = option_values.count(None) < len(option_values)
        return self.k <= _MAX_FAST_QUERY_SIZE and not has_options and self.has_small_input

    def search_batch(self, model: Model, queries: Sequence[Self]) -> list[Hits]:
        """Return the hits of each of `queries`, with this query's `k` and options."""
        raise NotImplementedError

    def execute_batch(self, model: Model, queries: Sequence[Self]) -> list[JsonObject]:
        return [hits.to_dict() for hits in self.search_batch(model, queries)]


class SimilarQuery(SearchQuery):
    """Find the nearest neighbors of a key, user, vector, text or image by cosine similarity."""

    input_fields = "key", "user", "vector", "text", "image"
    url_fields = "key", "user", "text", "k", "allow", "deny", "where", "exact"

    key: Key | None = Field(None, description="query key or label")
    user: Key | None = Field(None, description="query user id; the results are users")
    vector: (
        Annotated[list[FiniteFloat], create_length_constraint(limits.MAX_LIST_LENGTH, 1)] | None
    ) = None
    text: str | None = Field(
        None, max_length=limits.MAX_TEXT_LENGTH, description="query text, for a catalog"
    )
    image: ImageBytes | None = None
    crop: CropBox | None = Field(None, description="crop box: left, top, right, bottom")

    @property
    def option_values(self) -> tuple[object, ...]:
        return *super().option_values, self.crop

    @property
    def image_count(self) -> int:
        return int(self.image is not None)

    @property
    def has_small_input(self) -> bool:
        return self.image is None and len(self.text or "") <= _MAX_FAST_QUERY_SIZE

    def search_batch(self, model: Model, queries: Sequence[Self]) -> list[Hits]:
        input_field = self.input_field
        query_inputs = [getattr(query, input_field) for query in queries]
        return (model.users if input_field == "user" else model).similar_many(
            query_inputs if input_field in ("key", "user") else None,
            self.k,
            vectors=query_inputs if input_field == "vector" else None,
            texts=query_inputs if input_field == "text" else None,
            images=list(map(io.BytesIO, query_inputs)) if input_field == "image" else None,
            crop=self.crop,
            allow=self.allow,
            deny=self.deny,
            where=self.where,
            exact=self.exact,
            explain=True,  # the default of `Model.similar`
        )


class AnalogyQuery(SearchQuery):
    """Find the nearest neighbors of a vector sum, such as king + woman - man."""

    url_fields = "plus", "minus", "k", "allow", "deny", "where", "exact"

    plus: Annotated[list[Key], create_length_constraint(limits.MAX_QUERY_KEYS, 1)]
    minus: KeyList = Field(default_factory=list)

    @property
    def has_small_input(self) -> bool:
        return len(self.plus) + len(self.minus) <= _MAX_FAST_ANALOGY_KEYS

    def search_batch(self, model: Model, queries: Sequence[Self]) -> list[Hits]:
        operands = [(query.plus, query.minus) for query in queries]
        return model.analogy_many(
            operands, self.k, allow=self.allow, deny=self.deny, where=self.where, exact=self.exact
        )


class RecommendQuery(SearchQuery):
    """Recommend items for a user or a history. A cold-start query gets a popularity fallback."""

    input_fields = "user", "history"
    url_fields = (
        *input_fields,
        *("attributes", "k", "repeats", "explain", "active", "allow", "deny", "where", "exact"),
    )
    requires_known_keys = False

    user: Key | None = None
    history: (
        Annotated[list[Key | KeyList], create_length_constraint(limits.MAX_HISTORY_LENGTH)] | None
    ) = Field(None, description="items, oldest first; a nested list is one basket")
    attributes: AttributeList | AttributeMapping | None = Field(
        None, description='a new user\'s features, such as ["age=31"] or {"age": 31}'
    )
    repeats: bool | None = Field(None, description="whether history items are candidates")
    explain: bool | None = Field(
        None, description="list the history items that contribute most to each score"
    )
    active: ShortString | None = Field(
        None, description="only items with an event in this final period of the log, such as 30d"
    )

    @model_validator(mode="before")
    @classmethod
    def _add_empty_history(cls, raw_body: object) -> object:
        """Accept `attributes` alone, as a query with an empty history."""
        if not isinstance(raw_body, dict) or raw_body.get("attributes") is None:
            return raw_body
        has_input = any(raw_body.get(name) is not None for name in cls.input_fields)
        return raw_body if has_input else {**raw_body, "history": []}

    @property
    def option_values(self) -> tuple[object, ...]:
        return *super().option_values, self.repeats, self.explain, self.active, self.attributes

    @property
    def has_small_input(self) -> bool:
        basket_sizes = (
            len(entry) if isinstance(entry, list) else 1 for entry in self.history or ()
        )
        return sum(basket_sizes) <= _MAX_FAST_QUERY_SIZE

    def search_batch(self, model: Model, queries: Sequence[Self]) -> list[Hits]:
        input_field = self.input_field
        query_inputs = [getattr(query, input_field) for query in queries]
        return model.recommend_many(
            query_inputs if input_field == "user" else None,
            self.k,
            histories=query_inputs if input_field == "history" else None,
            attributes=self.attributes,
            repeats=self.repeats,
            allow=self.allow,
            deny=self.deny,
            where=self.where,
            active=self.active,
            exact=self.exact,
            explain=bool(self.explain),
        )


class TogetherQuery(TopKQuery):
    """Find the items that co-occur most often with an item in a basket or session."""

    url_fields = "key", "k", "allow", "deny", "event"

    key: Key
    event: ShortString | None = Field(None, description="count only this event type, such as buy")

    @property
    def is_fast(self) -> bool:
        return self.k <= _MAX_FAST_QUERY_SIZE and self.allow is None and self.deny is None

    def execute_query(self, model: Model) -> JsonObject:
        if unknown_keys := _find_unknown_keys(model, [self.key]):
            return {"hits": [], "ignored": unknown_keys}
        hits = model.together(self.key, self.k, allow=self.allow, deny=self.deny, event=self.event)
        return hits.to_dict()


class OddOneOutQuery(Query):
    """Rank keys by ascending cosine similarity to their mean, so that the outlier is first."""

    url_fields = ("keys",)

    keys: Annotated[list[Key], create_length_constraint(limits.MAX_QUERY_KEYS, 3)]

    def execute_query(self, model: Model) -> JsonObject:
        if unknown_keys := _find_unknown_keys(model, self.keys):
            return {"hits": [], "ignored": unknown_keys}
        return model.odd_one_out(self.keys).to_dict()


class SimilarityQuery(Query):
    """Compute the cosine similarity of two keys."""

    response_model = ScoreResponse
    url_fields = "a", "b"

    a: Key
    b: Key

    @property
    def is_fast(self) -> bool:
        return True

    def execute_query(self, model: Model) -> JsonObject:
        score = model.similarity_many([(self.a, self.b)])[0]
        if score is None:
            return {"score": None, "ignored": _find_unknown_keys(model, [self.a, self.b])}
        return {"score": score}


class PredictQuery(Query):
    """Predict a user's rating of an item, with a model trained with the method "ratings"."""

    response_model = ScoreResponse
    url_fields = "user", "key"

    user: Key
    key: Key

    def execute_query(self, model: Model) -> JsonObject:
        unknown_keys = _find_unknown_keys(model, [self.key])
        if unknown_keys := unknown_keys or _find_unknown_keys(model.users, [self.user]):
            return {"score": None, "ignored": unknown_keys}
        return {"score": model.predict(self.user, self.key)}


class VectorQuery(Query):
    """Get the embedding of a key."""

    response_model = VectorResponse
    url_fields = ("key",)

    key: Key

    def execute_query(self, model: Model) -> JsonObject:
        if model.is_sparse:
            raise InputError("/vector requires a dense model; got a sparse TF-IDF model.")
        # Unlike `in`, this also accepts an out-of-vocabulary word that has a subword embedding.
        if model.similarity_many([(self.key, self.key)])[0] is None:
            return {"key": str(self.key), "vector": None, "ignored": [str(self.key)]}
        return {"key": str(self.key), "vector": model[self.key].tolist()}


class CheckQuery(Query):
    """Verify that `frames` show `product`, and report the highest-scoring other product."""

    response_model = VerificationResult

    product: Key
    frames: Annotated[list[ImageBytes], create_length_constraint(limits.MAX_IMAGES, 1)]
    crop: CropBox | None = None
    tolerance: FiniteFloat | None = None

    @property
    def image_count(self) -> int:
        return len(self.frames)

    def execute_query(self, model: Model) -> JsonObject:
        frames = list(map(io.BytesIO, self.frames))
        return asdict(check(model, self.product, frames, self.crop, self.tolerance))


def _find_unknown_keys(model: Model, keys: Sequence[Key]) -> list[str]:
    """Return the `keys` that are not in `model`, without a slow search for suggestions."""
    return [str(key) for key in keys if key not in model]


QUERY_CLASS_BY_ENDPOINT: dict[str, type[Query]] = {
    "similar": SimilarQuery,
    "analogy": AnalogyQuery,
    "recommend": RecommendQuery,
    "together": TogetherQuery,
    "similarity": SimilarityQuery,
    "odd-one-out": OddOneOutQuery,
    "predict": PredictQuery,
    "vector": VectorQuery,
    "check": CheckQuery,
}
