"""The public `update` function, which dispatches on the kind of model."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from kinvec.api.index import copy_index_and_quantization, remove_index_and_quantization
from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES
from kinvec.errors import InputError, NoNewDataError, NoRowsError
from kinvec.formats.load import resolve_model
from kinvec.io.tabular.sources import TableSource, bind_query
from kinvec.model.integrity import verify_before_rewrite
from kinvec.model.model import Model
from kinvec.training.checkpoint import CheckpointTarget, open_checkpoint
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import StrPath
from kinvec.validation import drop_none, reject_unused_options

# The parameters of `update` that are neither read options nor training settings.
_CONTROL_PARAMETERS = (
    "model",
    "sources",
    "query",
    "freeze",
    "progress",
    "checkpoint",
    "checkpoint_every",
)

_logger = logging.getLogger("kinvec")


def update(
    model: Model | StrPath,
    *sources: TableSource,
    freeze: bool = False,
    epochs: int | None = None,
    lr: float | None = None,
    min_count: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    window: int | None = None,
    negative: int | None = None,
    exponent: float | None = None,
    sample: float | None = None,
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
    where: str | Sequence[str] | None = None,
    label: str | int | None = None,
    labels: TableSource | None = None,
    user_features: TableSource | Model | None = None,
    item_features: TableSource | Model | None = None,
    sequences: bool | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    query: str | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    progress: ProgressCallback | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
) -> Model:
    """Incrementally train a model on new text, interactions, edges, catalog items or images.

    Existing keys keep their rows, and new keys are appended. Data that the model was already
    trained on is skipped, and an approximate index is rebuilt. An option that is None follows the
    initial training. The options from `user` to `date_order` apply to interactions, as in
    `train_log`. A content model is not refitted, and accepts only `encoding`, `query` and
    `device`.

    Args:
        model: A model that kinvec trained, or its path. It is not modified.
        *sources: The new data, in the same format as the initial training data.
        freeze: Whether the vectors of existing keys stay unchanged.
        epochs: The number of training epochs.
        lr: The initial learning rate.
        min_count: The minimum occurrence count of a new word or item.
        seed: The random seed.
        threads: The number of training threads; by default one per available core.
        device: "cpu", "cuda" or "cuda:N".
        window: For text, the maximum context window size on each side.
        negative: For text, the number of negative samples per positive.
        exponent: For text, the exponent of the negative sampling distribution.
        sample: For text, the subsampling threshold for frequent words.
        user: The user id column.
        item: The item id column.
        time: The timestamp column: dates, Unix times or step numbers.
        basket: The order id column. The items of a basket are unordered.
        visit: The session id column. The items of a session are ordered.
        gap: The inactivity timeout that starts a new session, such as "30m".
        weight: The quantity or count column, or for a graph, the edge weight column.
        rating: The explicit rating column.
        min_weight: The minimum weight or rating of a positive interaction.
        event: The event type column, with values such as click or buy.
        event_weights: The weight of each event type, such as "click=1,buy=5".
        where: Row filters, which apply in addition to the stored ones.
        label: The item label column, in `sources` or in `labels`.
        labels: A table of item ids and labels.
        user_features: Features of new or changed users. With them, `sources` may be empty.
        item_features: Features of new or changed items. With them, `sources` may be empty.
        sequences: Whether to parse each line as a sequence of items.
        date_order: The field order of ambiguous dates: "ymd", "mdy" or "dmy".
        encoding: The text encoding; detected by default.
        query: The SQL query that is run on each database in `sources`.
        source: For a graph, the source node column.
        target: For a graph, the target node column.
        progress: A function that receives `Progress` reports.
        checkpoint: A checkpoint file, from which an interrupted run resumes when the same call is
            repeated. It is deleted when training completes.
        checkpoint_every: The interval between checkpoints, in seconds.

    Returns:
        The updated model. If `sources` has no new data, a warning is logged and `model` is
        returned.

    Raises:
        InputError: `model` does not support updates, the data cannot be parsed, or an option is
            invalid or does not apply to `model`.
        DivergedError: Training diverged.
    """
    arguments = drop_none(locals())
    options = {name: value for name, value in arguments.items() if name not in _CONTROL_PARAMETERS}
    with open_checkpoint(checkpoint, checkpoint_every, arguments) as callback:
        model = resolve_model(model)
        verify_before_rewrite(model)
        if not sources and "source" in options:  # the data itself, passed by keyword
            sources = (options.pop("source"),)
        if not sources and options.keys().isdisjoint([USER_FEATURES, ITEM_FEATURES]):
            raise InputError("`sources` must contain at least one file or table; got none.")
        sources = bind_query(sources, query)
        try:
            return _update_model(model, sources, options, freeze, progress, callback)
        except (NoNewDataError, NoRowsError) as error:
            _logger.warning("%s The model is unchanged.", error)
            return model


def _update_model(
    model: Model,
    sources: Sequence[TableSource],
    options: Mapping[str, Any],
    freeze: bool,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> Model:
    model_kind = model.info.get("kind")
    if model_kind in ("catalog", "images", "blend"):
        return _update_content_model(model, sources, options, progress)
    base_model = remove_index_and_quantization(model)
    if model_kind in ("log", "graph"):
        from kinvec.api.update.interactions import update_graph, update_log

        update_function = update_log if model_kind == "log" else update_graph
        updated_model = update_function(base_model, sources, options, freeze, progress, callback)
    else:
        from kinvec.api.update.text import update_text

        # The text reader rejects a data frame with an InputError.
        text_sources = cast(Sequence[StrPath | Iterable[object]], sources)
        updated_model = update_text(
            base_model, text_sources, freeze=freeze, progress=progress, callback=callback, **options
        )
    return copy_index_and_quantization(model, updated_model)


def _update_content_model(
    model: Model,
    sources: Sequence[TableSource],
    options: Mapping[str, Any],
    progress: ProgressCallback | None,
) -> Model:
    from kinvec.api.update.content import has_same_items, update_content

    unused_names = options.keys() - {"encoding", "device"}
    reject_unused_options(unused_names, "on a content model, which an update does not refit")
    updated_model = remove_index_and_quantization(model)
    for source in sources:
        try:
            updated_model = update_content(updated_model, source, progress=progress, **options)
        except NoRowsError as error:
            _logger.warning("%s", error)
    updated_model = copy_index_and_quantization(model, updated_model)
    if has_same_items(model, updated_model):
        raise NoNewDataError(
            f"No item is new or changed: `sources` match the {len(model):,} stored items."
        )
    return updated_model
