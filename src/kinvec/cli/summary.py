"""The summary that follows training: data statistics and the resolved hyperparameters."""

from collections.abc import Iterator, Mapping

from kinvec.cli.flags import format_as_flags
from kinvec.io.readers.drop_reasons import DropReason, format_drop_counts
from kinvec.metadata import DataStats, ModelInfo
from kinvec.model.model import Model

# The labels of optional counts in `info["data"]`.
_UPDATE_COUNT_LABELS = {
    "users_added": "Users added",
    "items_added": "Items added",
    "items_frozen": "Items frozen",
}
_CONTENT_COUNT_LABELS = {
    "items_in_every_model": "In every model",
    "items_added": "Added",
    "items_replaced": "Replaced",
    "items_without_vector": "Without vector",
}


def format_training_summary(model: Model) -> Iterator[str]:
    """Yield the lines that a training command logs for `model`."""
    info = model.info
    if info["kind"] == "text":
        yield from _format_corpus_stats(info)
    elif info["kind"] == "log":
        yield from _format_interaction_stats(info)
    elif info["kind"] == "graph":
        yield from _format_graph_stats(info)
    else:
        yield from _format_content_stats(info)
    if model.has_histories and (unlabeled_count := model.key_resolver.unlabeled_count):
        yield f"Items without a label: {unlabeled_count:,}."
    if info["kind"] in ("log", "graph") and "items_added" in info["data"]:
        yield " ".join(_format_counts(info["data"], _UPDATE_COUNT_LABELS))
    elif "settings" in info:
        yield "Settings: " + format_as_flags(info["settings"])


def _format_counts(stats: Mapping[str, object], labels: Mapping[str, str]) -> list[str]:
    """Return a labeled sentence for each key of `labels` that is in `stats`."""
    return [f"{label}: {stats[name]:,}." for name, label in labels.items() if name in stats]


def _format_corpus_stats(info: ModelInfo) -> Iterator[str]:
    stats = info["corpus"]
    file_counts = [f"{count:,} {encoding}" for encoding, count in stats["encodings"].items()]
    if stats["skipped_files"]:
        file_counts.append(f"{stats['skipped_files']:,} skipped")
    files_text = f" Files: {', '.join(file_counts)}." if file_counts else ""
    read_count, kept_count = stats["tokens_read"], stats["tokens_kept"]
    yield f"Tokens read: {read_count:,}. Lines: {stats['lines']:,}.{files_text}"
    yield (
        f"Tokens kept: {kept_count:,} ({kept_count / read_count:.1%}). "
        f"Vocabulary size: {info['keys']:,}."
    )
    yield (
        f"Tokens dropped: {read_count - kept_count:,} (stop words: {stats['tokens_stopped']:,}; "
        f"below --min-count: {stats['tokens_rare']:,}, of {stats['rare_words']:,} distinct words)."
    )
    if "phrases" in info:
        yield f"Phrases among the words: {info['phrases']['keys']:,}."
    if "words_pretrained" in stats:
        yield f"Words initialized from --vectors: {stats['words_pretrained']:,}."
    if "words_added" in stats:
        yield f"Words added: {stats['words_added']:,}. Frozen: {stats['words_frozen']:,}."


def _format_row_counts(stats: DataStats, unit: str = "Rows") -> str:
    drop_counts = stats["rows_dropped"]
    drop_reasons_text = f" ({format_drop_counts(drop_counts)})" if drop_counts else ""
    summary_line = f"{unit} read: {stats['rows_read']:,}. "
    summary_line += f"Dropped: {sum(drop_counts.values()):,}{drop_reasons_text}."
    if "rows_merged" in stats:
        summary_line += f" Merged as duplicates: {stats['rows_merged']:,}."
    return summary_line


def _format_interaction_stats(info: ModelInfo) -> Iterator[str]:
    stats, validation_report = info["data"], info["validation"]
    yield _format_row_counts(stats)
    anonymous_count = stats["events_without_user"]
    anonymous_text = f" ({anonymous_count:,} with no user id)" if anonymous_count else ""
    yield (
        f"Events: {stats['events']:,}{anonymous_text}. Users: {stats['users']:,}. "
        f"Items: {stats['items']:,}. Baskets: {stats['baskets']:,}."
    )
    if returned_count := stats.get("stored_purchases_returned"):
        yield f"Stored purchases reduced or canceled by a return: {returned_count:,}."
    yield from _format_inferred_schema(stats)
    if "users_without_events" in stats:
        yield _format_cold_start_counts(
            "Users", stats["users_without_events"], stats["users_without_features"]
        )
    if "items_without_events" in stats:
        yield _format_cold_start_counts(
            "Items", stats["items_without_events"], stats["items_without_features"]
        )
    yield (
        f"Repeat rate: {info['repeat_share']:.0%}. Items in a user's history are "
        f"{'recommended too' if info['rule']['repeats'] else 'not recommended'}."
    )
    if report := validation_report.get("ranker"):
        size_text = f"{report['trees']:,} trees" if info["settings"].get("ranker") else "omitted"
        yield (
            f"Ranker: {size_text}. Its change in "
            f"validation NDCG@10: {report['gain']:+.4f} ± {report['gain_margin']:.4f}."
        )
    if "rmse" in validation_report:
        yield (
            f"Validation RMSE: {validation_report['rmse']:.4f} ± "
            f"{validation_report['rmse_margin']:.4f}. "
            f"Global mean baseline: {validation_report['rmse_of_mean']:.4f}."
        )


def _format_cold_start_counts(entity: str, cold_start_count: int, featureless_count: int) -> str:
    return (
        f"{entity} known only by features: {cold_start_count:,} (cold start). "
        f"Without features: {featureless_count:,}."
    )


def _format_inferred_schema(stats: DataStats) -> Iterator[str]:
    schema = stats.get("inferred", {})
    if placeholder_ids := schema.get("placeholder_users"):
        yield f"Placeholder users, treated as anonymous: {', '.join(map(repr, placeholder_ids))}."
    if DropReason.LOW_RATING in stats["rows_dropped"] and (rating_scale := schema["rating_scale"]):
        yield (
            f"Rating scale: {rating_scale[0]:g} to {rating_scale[1]:g}. Ratings below "
            f"{schema['rating_threshold']:g} are not positive; --min-weight sets the threshold."
        )
    if outlier_count := stats.get("outlier_timestamps"):
        yield f"Events with an outlying timestamp, not counted as recent: {outlier_count:,}."


def _format_graph_stats(info: ModelInfo) -> Iterator[str]:
    stats = info["data"]
    yield _format_row_counts(stats)
    direction_text = "undirected"
    if info["directed"]:
        direction_text = f"directed; sink nodes: {stats['dead_ends']:,}"
    yield f"Nodes: {stats['nodes']:,}. Edges: {stats['edges']:,} ({direction_text})."


def _format_content_stats(info: ModelInfo) -> Iterator[str]:
    stats = info["data"]
    if "rows_read" in stats:
        yield _format_row_counts(stats, "Files" if info["kind"] == "images" else "Rows")
    nonzero_stats = {name: value for name, value in stats.items() if value}
    yield " ".join(
        [
            f"Items: {info['keys']:,}.",
            *_format_counts(nonzero_stats, _CONTENT_COUNT_LABELS),
            f"Embedding dimension: {info['dim']:,}.",
        ]
    )
