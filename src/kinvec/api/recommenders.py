"""The public functions that train, evaluate and tune recommenders.

They share their keyword parameters: the fields of `InteractionReadOptions`, and
`RECOMMENDER_PARAMETERS`. A test checks that the signatures match those declarations.
"""

from collections.abc import Mapping, Sequence

from kinvec.algorithms.recommenders.registry import RECOMMENDER_PARAMETERS
from kinvec.io.tabular.sources import TableSource, bind_query
from kinvec.model.model import Model
from kinvec.model_selection.evaluate import EvaluationResult, evaluate_methods
from kinvec.model_selection.pipeline import (
    READ_OPTION_NAMES,
    prepare_training,
    train_on_dataset,
)
from kinvec.model_selection.tune import TuningResult, tune_hyperparameters
from kinvec.training.checkpoint import CheckpointTarget, open_checkpoint
from kinvec.training.loop import ProgressCallback
from kinvec.validation import drop_none


def train_log(
    *sources: TableSource,
    method: str | None = None,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    basket: str | int | None = None,
    visit: str | int | None = None,
    gap: str | float | None = None,
    weight: str | int | None = None,
    rating: str | int | None = None,
    min_weight: float | None = None,
    event: str | int | None = None,
    event_weights: str | Mapping[str, float] | None = None,
    target_event: str | None = None,
    where: str | Sequence[str] | None = None,
    label: str | int | None = None,
    labels: TableSource | None = None,
    user_features: TableSource | Model | None = None,
    item_features: TableSource | Model | None = None,
    sequences: bool | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    lr: float | None = None,
    sample: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    min_count: int | None = None,
    trend: bool | None = None,
    ranker: bool | None = None,
    window: int | None = None,
    dropout: float | None = None,
    temperature: float | None = None,
    exponent: float | None = None,
    unordered: bool | None = None,
    alpha: float | None = None,
    reg: float | None = None,
    neighbours: int | None = None,
    recency: float | None = None,
    max_items: int | None = None,
    device: str | None = None,
    repeats: bool | None = None,
    progress: ProgressCallback | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
) -> Model:
    """Train a recommender on user-item interactions, such as orders, clicks or ratings.

    A column is specified by name, by 1-based position, or as "none"; by default it is inferred
    from the names and values. A hyperparameter that is None gets the method's default for the
    dataset.

    Args:
        *sources: Files, directories, glob patterns, database URLs or in-memory tables, with one
            event per row.
        method: The algorithm: "next-item", "item2vec", "als", "bpr", "svd", "ratings", "itemcf",
            "ease" or "two-tower". The default, "auto", selects one on a validation split.
        user: The user id column.
        item: The item id column.
        time: The timestamp column: dates, Unix times or step numbers.
        basket: The order id column. The items of a basket are unordered.
        visit: The session id column. The items of a session are ordered.
        gap: The inactivity timeout that starts a new session, such as "30m".
        weight: The quantity or count column. A negative value is a return.
        rating: The explicit rating column.
        min_weight: The minimum weight or rating of a positive interaction.
        event: The event type column, with values such as click or buy.
        event_weights: The weight of each event type, such as "click=1,buy=5".
        target_event: The event type to optimize and evaluate for, such as "buy". Other events are
            context, and do not exclude their items from recommendations.
        where: One or more row filters, such as "Country=France" or "Price>0".
        label: The item label column, in `sources` or in `labels`.
        labels: A table of item ids and labels.
        user_features: A table of user ids and features, or a model whose vectors are features.
        item_features: A table of item ids and features, or a model whose vectors are features.
        sequences: Whether to parse each line as a sequence of items. With `user=1`, its first
            field is the user id.
        date_order: The field order of ambiguous dates: "ymd", "mdy" or "dmy".
        encoding: The text encoding; detected by default.
        query: The SQL query that is run on each database in `sources`.
        dim: The embedding dimension.
        epochs: The number of training epochs.
        negative: The number of negative samples.
        lr: The initial learning rate.
        sample: The subsampling threshold for frequent items; 0 disables subsampling.
        seed: The random seed; 1 by default. One thread gives reproducible results.
        threads: The number of training threads; by default one per available core.
        min_count: The minimum row count of an item.
        trend: Whether to boost trending items, with a weight tuned on the validation split.
        ranker: Whether a gradient-boosted ranker reorders the retrieved candidates; by default,
            with "auto" if it improves the validation NDCG.
        window: The context window: previous baskets, or for item2vec, items on each side.
        dropout: The dropout rate of context items and query dimensions.
        temperature: The softmax temperature.
        exponent: The exponent of the negative sampling distribution.
        unordered: Whether item2vec shuffles each session or history in every epoch.
        alpha: The ALS confidence scale for implicit feedback.
        reg: The L2 regularization; for itemcf, the similarity shrinkage.
        neighbours: The number of nearest neighbors stored per item.
        recency: The exponent of the decay of a basket's weight with its age.
        max_items: The number of most frequent items that ease is fitted on.
        device: "cpu", "cuda" or "cuda:N"; for two-tower, any PyTorch device.
        repeats: Whether items in a user's history are recommended; by default, if at least 10% of
            the events are repeats.
        progress: A function that receives `Progress` reports.
        checkpoint: A checkpoint file, from which an interrupted run resumes when the same call is
            repeated. It is deleted when training completes.
        checkpoint_every: The interval between checkpoints, in seconds.

    Returns:
        A model with item and user embeddings, and the users' histories.

    Raises:
        InputError: The data cannot be parsed, or an option is invalid or does not apply to
            `method`.
        DivergedError: Training diverged.
        MissingExtraError: `method` or `device` requires PyTorch, which is not installed.
    """
    options = _collect_options(locals())
    sources = bind_query(sources, query)
    with open_checkpoint(checkpoint, checkpoint_every, {**options, "repeats": repeats}) as callback:
        dataset, method, settings = prepare_training(sources, options)
        return train_on_dataset(dataset, method, settings, repeats, progress, callback)


def evaluate(
    *sources: TableSource,
    method: str | Sequence[str] | None = None,
    split: str | None = None,
    k: int = 10,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    basket: str | int | None = None,
    visit: str | int | None = None,
    gap: str | float | None = None,
    weight: str | int | None = None,
    rating: str | int | None = None,
    min_weight: float | None = None,
    event: str | int | None = None,
    event_weights: str | Mapping[str, float] | None = None,
    target_event: str | None = None,
    where: str | Sequence[str] | None = None,
    label: str | int | None = None,
    labels: TableSource | None = None,
    user_features: TableSource | Model | None = None,
    item_features: TableSource | Model | None = None,
    sequences: bool | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    lr: float | None = None,
    sample: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    min_count: int | None = None,
    trend: bool | None = None,
    ranker: bool | None = None,
    window: int | None = None,
    dropout: float | None = None,
    temperature: float | None = None,
    exponent: float | None = None,
    unordered: bool | None = None,
    alpha: float | None = None,
    reg: float | None = None,
    neighbours: int | None = None,
    recency: float | None = None,
    max_items: int | None = None,
    device: str | None = None,
    repeats: bool | None = None,
    progress: ProgressCallback | None = None,
) -> EvaluationResult:
    """Compare recommender methods and popularity baselines on held-out events.

    Every item is ranked for each test user. A method that cannot train on the split is skipped
    with a warning. Columns and hyperparameters are as in `train_log`.

    Args:
        *sources: Files, directories, glob patterns, database URLs or in-memory tables, with one
            event per row.
        method: One or more methods; by default, the candidates of "auto", and "auto" itself
            if the log is large enough for a ranker.
        split: The held-out events: "last" (each user's last basket), "time" (each user's next
            basket after 80% of the events) or "random" (20% of the events). The default is "last"
            for sequential data, and otherwise "random".
        k: The length of the recommendation lists.
        user: The user id column.
        item: The item id column.
        time: The timestamp column: dates, Unix times or step numbers.
        basket: The order id column. The items of a basket are unordered.
        visit: The session id column. The items of a session are ordered.
        gap: The inactivity timeout that starts a new session, such as "30m".
        weight: The quantity or count column. A negative value is a return.
        rating: The explicit rating column.
        min_weight: The minimum weight or rating of a positive interaction.
        event: The event type column, with values such as click or buy.
        event_weights: The weight of each event type, such as "click=1,buy=5".
        target_event: The event type to optimize and evaluate for, such as "buy". Other events are
            context, and do not exclude their items from recommendations.
        where: One or more row filters, such as "Country=France" or "Price>0".
        label: The item label column, in `sources` or in `labels`.
        labels: A table of item ids and labels.
        user_features: A table of user ids and features, or a model whose vectors are features.
        item_features: A table of item ids and features, or a model whose vectors are features.
        sequences: Whether to parse each line as a sequence of items. With `user=1`, its first
            field is the user id.
        date_order: The field order of ambiguous dates: "ymd", "mdy" or "dmy".
        encoding: The text encoding; detected by default.
        query: The SQL query that is run on each database in `sources`.
        dim: The embedding dimension.
        epochs: The number of training epochs.
        negative: The number of negative samples.
        lr: The initial learning rate.
        sample: The subsampling threshold for frequent items; 0 disables subsampling.
        seed: The random seed; 1 by default. One thread gives reproducible results.
        threads: The number of training threads; by default one per available core.
        min_count: The minimum row count of an item.
        trend: Whether to boost trending items, with a weight tuned on the validation split.
        ranker: Whether a gradient-boosted ranker reorders the retrieved candidates; by default,
            with "auto" if it improves the validation NDCG.
        window: The context window: previous baskets, or for item2vec, items on each side.
        dropout: The dropout rate of context items and query dimensions.
        temperature: The softmax temperature.
        exponent: The exponent of the negative sampling distribution.
        unordered: Whether item2vec shuffles each session or history in every epoch.
        alpha: The ALS confidence scale for implicit feedback.
        reg: The L2 regularization; for itemcf, the similarity shrinkage.
        neighbours: The number of nearest neighbors stored per item.
        recency: The exponent of the decay of a basket's weight with its age.
        max_items: The number of most frequent items that ease is fitted on.
        device: "cpu", "cuda" or "cuda:N"; for two-tower, any PyTorch device.
        repeats: Whether items in a user's history are recommended and count as targets; by default,
            if at least 10% of the events are repeats.
        progress: A function that receives `Progress` reports.

    Returns:
        The hit rate, recall, NDCG, MRR and coverage of each method and baseline.

    Raises:
        InputError: The data cannot be parsed or split, an option is invalid, or no method can train
            on the split.
        DivergedError: No method can train on the split, and the first one diverged.
    """
    options = _collect_options(locals())
    sources = bind_query(sources, query)
    options.pop("method", None)
    methods = [method] if isinstance(method, str) else list(method or [])
    return evaluate_methods(sources, options, methods, split, k, repeats, progress)


def tune(
    *sources: TableSource,
    budget: float = 60,
    train: bool = False,
    method: str | None = None,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    basket: str | int | None = None,
    visit: str | int | None = None,
    gap: str | float | None = None,
    weight: str | int | None = None,
    rating: str | int | None = None,
    min_weight: float | None = None,
    event: str | int | None = None,
    event_weights: str | Mapping[str, float] | None = None,
    target_event: str | None = None,
    where: str | Sequence[str] | None = None,
    label: str | int | None = None,
    labels: TableSource | None = None,
    user_features: TableSource | Model | None = None,
    item_features: TableSource | Model | None = None,
    sequences: bool | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    lr: float | None = None,
    sample: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    min_count: int | None = None,
    trend: bool | None = None,
    ranker: bool | None = None,
    window: int | None = None,
    dropout: float | None = None,
    temperature: float | None = None,
    exponent: float | None = None,
    unordered: bool | None = None,
    alpha: float | None = None,
    reg: float | None = None,
    neighbours: int | None = None,
    recency: float | None = None,
    max_items: int | None = None,
    device: str | None = None,
    repeats: bool | None = None,
    progress: ProgressCallback | None = None,
) -> TuningResult:
    """Search for the method and hyperparameters with the best validation NDCG.

    The defaults are evaluated first, and Optuna then searches around the best of them. Columns and
    hyperparameters are as in `train_log`; those that are passed stay fixed.

    Args:
        *sources: Files, directories, glob patterns, database URLs or in-memory tables, with one
            event per row.
        budget: The time budget, in seconds. The defaults are always evaluated, and a ranker is
            validated after the search.
        train: Whether to train a model with the best settings on all events.
        method: The method to tune; by default, the best candidate of "auto".
        user: The user id column.
        item: The item id column.
        time: The timestamp column: dates, Unix times or step numbers.
        basket: The order id column. The items of a basket are unordered.
        visit: The session id column. The items of a session are ordered.
        gap: The inactivity timeout that starts a new session, such as "30m".
        weight: The quantity or count column. A negative value is a return.
        rating: The explicit rating column.
        min_weight: The minimum weight or rating of a positive interaction.
        event: The event type column, with values such as click or buy.
        event_weights: The weight of each event type, such as "click=1,buy=5".
        target_event: The event type to optimize and evaluate for, such as "buy". Other events are
            context, and do not exclude their items from recommendations.
        where: One or more row filters, such as "Country=France" or "Price>0".
        label: The item label column, in `sources` or in `labels`.
        labels: A table of item ids and labels.
        user_features: A table of user ids and features, or a model whose vectors are features.
        item_features: A table of item ids and features, or a model whose vectors are features.
        sequences: Whether to parse each line as a sequence of items. With `user=1`, its first
            field is the user id.
        date_order: The field order of ambiguous dates: "ymd", "mdy" or "dmy".
        encoding: The text encoding; detected by default.
        query: The SQL query that is run on each database in `sources`.
        dim: The embedding dimension.
        epochs: The number of training epochs.
        negative: The number of negative samples.
        lr: The initial learning rate.
        sample: The subsampling threshold for frequent items; 0 disables subsampling.
        seed: The random seed; 1 by default. One thread gives reproducible results.
        threads: The number of training threads; by default one per available core.
        min_count: The minimum row count of an item.
        trend: Whether to boost trending items, with a weight tuned on the validation split.
        ranker: Whether a gradient-boosted ranker reorders the retrieved candidates; by default,
            with "auto" if it improves the validation NDCG.
        window: The context window: previous baskets, or for item2vec, items on each side.
        dropout: The dropout rate of context items and query dimensions.
        temperature: The softmax temperature.
        exponent: The exponent of the negative sampling distribution.
        unordered: Whether item2vec shuffles each session or history in every epoch.
        alpha: The ALS confidence scale for implicit feedback.
        reg: The L2 regularization; for itemcf, the similarity shrinkage.
        neighbours: The number of nearest neighbors stored per item.
        recency: The exponent of the decay of a basket's weight with its age.
        max_items: The number of most frequent items that ease is fitted on.
        device: "cpu", "cuda" or "cuda:N"; for two-tower, any PyTorch device.
        repeats: Whether items in a user's history are recommended; by default, if at least 10% of
            the events are repeats.
        progress: A function that receives `Progress` reports.

    Returns:
        The best settings with their validation score, and with `train`, the model.

    Raises:
        InputError: The data cannot be parsed or is too small to validate on, or an option is
            invalid.
        MissingExtraError: Optuna is not installed.
    """
    options = _collect_options(locals())
    sources = bind_query(sources, query)
    return tune_hyperparameters(sources, options, budget, train, repeats, progress)


def _collect_options(arguments: Mapping[str, object]) -> dict[str, object]:
    """Return the read options and settings in `arguments`."""
    option_names = *RECOMMENDER_PARAMETERS, *READ_OPTION_NAMES
    return drop_none({name: arguments[name] for name in option_names})
