"""A model's recommendation queries: by user, by history, by co-occurrence, and ratings."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kinvec.data.keys import require_iterable
from kinvec.errors import InputError
from kinvec.model.base import BaseModel
from kinvec.model.hits import Hits, RankedBatch
from kinvec.model.query_options import (
    Conditions,
    History,
    Key,
    QueryOptions,
    create_argument_count_error,
)
from kinvec.validation import check_integer

if TYPE_CHECKING:
    from kinvec.model.recommender import Recommender


class RecommendationQueries(BaseModel):
    """The queries of a model from `train_log` or `train_graph`.

    A content model also recommends for a history.
    """

    @property
    def has_histories(self) -> bool:
        """Whether the model stores interaction histories or graph edges."""
        return "history.rows" in self.arrays

    @cached_property
    def recommender(self) -> "Recommender":
        """The stored users, histories and scorer. Raises InputError without `has_histories`."""
        if not self.has_histories:
            raise InputError(
                f"This model has no users or histories: its kind is {self.info.get('kind')!r}. "
                "Recommendation requires a model trained on interactions or a graph, and loaded "
                "without `limit`."
            )
        from kinvec.model.recommender import Recommender  # not needed by similarity queries

        return Recommender(self.key_resolver, self.arrays, self.info)

    def recommend(
        self,
        user: Key | None = None,
        k: int = 10,
        *,
        history: History | None = None,
        attributes: Conditions | None = None,
        repeats: bool | None = None,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        active: str | float | None = None,
        exact: bool | None = None,
        device: str | None = None,
        explain: bool = False,
    ) -> Hits:
        """Return the top items for one of `user` and `history`, or for `attributes` alone.

        At cold start (an unknown user, or a history with no known item) the hits are the recently
        popular items, marked as `fallback`. A content model accepts only `history`, and returns
        the nearest neighbors of its recency-weighted sum.

        Args:
            user: The id of a user in the training data.
            k: The maximum number of hits.
            history: Item keys or labels, oldest first. A nested list is one basket.
            attributes: A new user's values of the `user_features` columns: a mapping, or strings
                such as "age=31". They determine the hits of a query that has no known event.
            repeats: Whether the items of the history may be hits. The default is set in training.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: For a content model, attribute conditions such as "city=Seattle", or a mapping
                from an attribute to a value or a list of values.
            active: Keep only items with an event in this final period of the training data, such
                as "30d".
            exact: True forces exact search and False the approximate index. By default the index
                is used if it was measured to be faster.
            device: The search device: "cpu" (the default) or "cuda".
            explain: Whether each hit has `reasons`: up to three items of the history that
                contribute most to its score.

        Returns:
            The hits, in descending order of score. `ignored` lists an unknown user, and unknown
                items and attribute values.

        Raises:
            InputError: If an argument is invalid, or the model does not support it.
        """
        options = QueryOptions(
            allow, deny, where, exact, device, explain, repeats, active, attributes
        )
        if user is not None and history is None:
            return self._recommend_for_users([user], check_integer("k", k), options)[0]
        if user is None and (history is not None or attributes is not None):
            history = [] if history is None else history
            return self._recommend_for_histories([history], check_integer("k", k), options)[0]
        raise create_argument_count_error(user=user, history=history)

    def recommend_many(
        self,
        users: Iterable[Key] | None = None,
        k: int = 10,
        *,
        histories: Iterable[History] | None = None,
        attributes: Conditions | None = None,
        repeats: bool | None = None,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        active: str | float | None = None,
        exact: bool | None = None,
        device: str | None = None,
        explain: bool = False,
    ) -> list[Hits]:
        """Run `recommend` on a batch: exactly one of `users` and `histories`.

        Args:
            users: User ids.
            k: The maximum number of hits per query.
            histories: Histories, each as in `recommend`.
            attributes: The attributes of every cold-start query, as in `recommend`.
            repeats: Whether the items of a history may be hits. The default is set in training.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: For a content model, attribute conditions as in `recommend`.
            active: Keep only items with an event in this final period, such as "30d".
            exact: True forces exact search and False the approximate index.
            device: The search device: "cpu" (the default) or "cuda".
            explain: Whether each hit has `reasons`.

        Returns:
            One `Hits` per query.

        Raises:
            InputError: If an argument is invalid, or the model does not support it.
        """
        options = QueryOptions(
            allow, deny, where, exact, device, explain, repeats, active, attributes
        )
        if users is not None and histories is None:
            users = list(require_iterable(users, "users"))
            return self._recommend_for_users(users, check_integer("k", k), options)
        if histories is not None and users is None:
            histories = require_iterable(histories, "histories")
            return self._recommend_for_histories(histories, check_integer("k", k), options)
        raise create_argument_count_error(users=users, histories=histories)

    def rank_recommended_rows(
        self,
        users: Sequence[Key],
        k: int,
        *,
        repeats: bool | None = None,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        active: str | float | None = None,
        exact: bool | None = None,
        device: str | None = None,
    ) -> RankedBatch:
        """Return the result of `recommend_many` as arrays, without explanations.

        Args:
            users: User ids.
            k: The maximum number of hits per user.
            repeats: Whether a user's own items may be hits. The default is set in training.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Must be None, because attribute filters require a content model.
            active: Keep only items with an event in this final period, such as "30d".
            exact: True forces exact search and False the approximate index.
            device: The search device: "cpu" (the default) or "cuda".

        Returns:
            The row indices, scores and fallback flags of the hits, and the unknown users.

        Raises:
            InputError: If an argument is invalid, or the model has no users.
        """
        options = QueryOptions(allow, deny, where, exact, device, False, repeats, active)
        return self.recommender.rank_for_users(users, check_integer("k", k), options)

    def together(
        self,
        key: Key,
        k: int = 10,
        *,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        event: str | None = None,
    ) -> Hits:
        """Return the items that co-occur most often with an item in a basket or session.

        Args:
            key: The item's key or label.
            k: The maximum number of hits.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            event: The only event type that counts, such as "buy".

        Returns:
            The hits. A score is the fraction of the item's baskets that contain the hit, with
                large baskets down-weighted. `counts` has the number of shared baskets.

        Raises:
            UnknownKeyError: If `key` is not in the model.
            InputError: If an argument is invalid, or the model stores no baskets.
        """
        allowed_mask = self.key_resolver.build_filter_mask(allow, deny)
        return self.recommender.find_cooccurring_items(
            self.key_resolver.require_row(key), check_integer("k", k), allowed_mask, event
        )

    def predict(self, user: Key, key: Key) -> float:
        """Predict a user's rating of an item.

        Args:
            user: The user's id.
            key: The item's key or label.

        Returns:
            The rating, clipped to the range of the training ratings.

        Raises:
            UnknownKeyError: If `user` or `key` is not in the model.
            InputError: If the model was not trained with `method="ratings"`.
        """
        return self.recommender.predict_rating(user, self.key_resolver.require_row(key))

    def _recommend_for_users(
        self, users: Sequence[Key], k: int, options: QueryOptions
    ) -> list[Hits]:
        return self.recommender.recommend_for_users(users, k, options)

    def _recommend_for_histories(
        self, histories: Iterable[History], k: int, options: QueryOptions
    ) -> list[Hits]:
        return self.recommender.recommend_for_histories(histories, k, options)
