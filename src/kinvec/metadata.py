"""Typed records for `Model.info`, the JSON metadata that a model file stores.

The keys are stored names, so they never change. Which keys are present depends on the trainer.
"""

from typing import TypedDict

from kinvec.typing import Json

type SettingValue = bool | int | float | str
type Settings = dict[str, SettingValue]


class ScorerSpec(TypedDict, total=False):
    """The scalar parameters of a recommender's scorer, stored as `info["rule"]`."""

    rule: str  # the scorer class: "summing", "linking" or "solving"
    ordered: bool  # whether the interactions are sequential
    clock: bool  # whether the timestamps are in seconds
    repeats: bool  # whether a user's own items are recommended by default
    habit: float  # the weight of an item's repeat frequency in its score
    trend: float  # the weight of recent popularity in the bias
    featured: bool  # whether a user without events has a vector from side features
    spread: float  # an event's weight is divided by its basket's size to this power
    length: float  # the L2 norm of every user vector
    once: bool  # whether only the last event of each item is used
    unit: float  # the weight of an event in a new history
    alpha: float  # the ALS confidence scale
    ridge: float  # the constant term of the L2 regularization
    ridge_per_link: float  # the L2 regularization per interaction
    type_factors: list[float]  # multiply an event's weight in a history, by its type code
    similar_users: list[float]  # the exponent and shrinkage that score a new user's attributes
    scale: list[float]  # the minimum and maximum rating


class EncoderSpec(TypedDict, total=False):
    """The configuration of one content encoder, stored in `info["parts"]`."""

    input: str | None  # "text", "image", or None for a blended model that embeds no new input
    method: str | None
    dim: int
    weight: float  # this encoder's fraction of the squared norm of a blended vector
    encoder: str  # the hub name or directory of a pretrained encoder
    revision: str | None
    encoder_version: int
    size: int  # the image side length, in pixels
    ngrams: int
    characters: bool
    tf: str
    stopwords: list[str]
    user_words: list[tuple[str, int | None]]


class ApproximateIndexSpec(TypedDict, total=False):
    """The parameters and measurements of one approximate index, stored in `info["index"]`."""

    lists: int  # the number of inverted lists
    lift: float  # the query coordinate that multiplies a row's bias coordinate
    by_cosine: bool
    residual: bool  # whether the codes quantize a row's offset from its centroid
    levels: list[tuple[int, int, int]]  # search depth, probe count and candidate count
    faster: bool  # whether queries use the index by default
    wanted: float  # the target recall
    recall: float
    queries: int  # the number of test queries
    speedup: float
    batch_speedup: float


class StorageInfo(TypedDict):
    """The dtype of quantized vectors and the measured error, stored as `info["storage"]`."""

    type: str
    recall: float
    score_error: float


class SubwordSpec(TypedDict):
    """The character n-gram lengths and hash bucket count, stored as `info["subwords"]`."""

    min_n: int
    max_n: int
    buckets: int


class PhraseStats(TypedDict):
    """The number of keys that are phrases, stored as `info["phrases"]`."""

    keys: int


class VerificationThresholds(TypedDict):
    """The default thresholds of `kinvec.check`, stored as `info["check"]`."""

    tolerance: float
    floor: float


class CatalogRoles(TypedDict):
    """The input columns of a catalog, stored as `info["roles"]`."""

    id: str | None
    text: dict[str, float]  # the weight of each text column
    label: str | None


class CorpusStats(TypedDict, total=False):
    """Counts from reading a text corpus, stored as `info["corpus"]`."""

    encodings: dict[str, int]
    skipped_files: int
    missing_values: int
    lines: int
    tokens_read: int
    tokens_kept: int
    tokens_stopped: int
    tokens_rare: int
    tokens_sampled: int
    rare_words: int
    words_pretrained: int
    words_added: int
    words_frozen: int


class RankerReport(TypedDict):
    """A ranker's metrics on its validation queries, stored as `info["validation"]["ranker"]`."""

    users: int
    trees: int
    ndcg: float  # at 10
    gain: float  # over the retrieval stage alone
    gain_margin: float


class ValidationReport(TypedDict, total=False):
    """Metrics on the validation split, stored as `info["validation"]`."""

    users: int
    ndcg: dict[str, float]
    lead: float  # the NDCG difference between the top two methods
    lead_margin: float
    ranker: RankerReport  # also if the gain was too small to keep the ranker
    rmse: float
    rmse_margin: float
    rmse_of_mean: float


class InferredSchema(TypedDict, total=False):
    """The schema inferred from the initial training input, which updates reuse."""

    placeholder_users: list[str]
    date_order: str
    rating_scale: list[float] | None
    rating_threshold: float
    event_weights: dict[str, float]  # the weight of each normalized event name
    event_names: list[str]  # the name of each type code, from code 1


class StoredReadOptions(TypedDict, total=False):
    """The reader options that also apply to the inputs of updates."""

    gap: str | float
    min_weight: float
    event_weights: str | dict[str, float]
    target_event: str
    where: str | list[str]
    sequences: bool
    date_order: str


class FeatureColumnSpec(TypedDict, total=False):
    """The encoding parameters of one column of a side feature table."""

    name: str
    type: str  # "category", "number", "text" or "vector"
    separator: str | None  # of a multi-valued category
    format: str  # the number format or date order
    edges: list[float]  # of a number's quantile bins


class DataStats(TypedDict, total=False):
    """Column roles and counts from reading the training data, stored as `info["data"]`."""

    columns: dict[str, str]  # the column name of each role
    options: StoredReadOptions
    inferred: InferredSchema
    rows_read: int
    rows_dropped: dict[str, int]  # the number of dropped rows for each reason
    rows_merged: int

    # Interactions.
    events: int
    events_without_user: int
    users: int
    items: int
    baskets: int
    recent_events: float
    outlier_timestamps: int
    last_time: float
    legacy_last_time: float
    users_without_events: int
    items_without_events: int
    users_without_features: int
    items_without_features: int
    feature_columns: dict[str, list[FeatureColumnSpec]]  # by "user_features" or "item_features"

    # Graphs.
    directed: bool
    nodes: int
    edges: int
    dead_ends: int

    # Catalogs, images and blends.
    items_without_vector: int
    items_in_every_model: int

    # Updates.
    users_added: int
    items_added: int
    items_replaced: int
    items_frozen: int
    stored_purchases_returned: int


class ModelInfo(TypedDict, total=False):
    """The metadata of a model. `keys` and `dim` are always present in `Model.info`."""

    keys: int
    dim: int
    kind: str  # text, log, graph, catalog, images, blend, vectors or users
    format: str  # the format of an imported vector file
    settings: Settings
    first_settings: Settings  # the initial training's settings, in an updated text model
    loss: list[float]
    updates: int
    ranks: int
    data: DataStats
    index: dict[str, ApproximateIndexSpec]  # by query type: "similar" or "recommend"
    storage: StorageInfo

    # Text.
    normalized: bool
    corpus: CorpusStats
    subwords: SubwordSpec
    phrases: PhraseStats
    gensim: dict[str, Json]

    # Interactions and graphs.
    rule: ScorerSpec
    repeat_share: float
    validation: ValidationReport
    directed: bool

    # Catalogs, images and blends.
    parts: list[EncoderSpec]
    columns: list[str]  # the attributes that `where` can filter on
    roles: CatalogRoles
    commonest: dict[str, dict[str, int]]
    topics: dict[str, list[str]]
    products: bool
    check: VerificationThresholds
