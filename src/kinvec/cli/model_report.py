"""Formats `model.info` as labeled lines, for `kinvec info`.

The keys of `info` are stored names, so the tables below map them to descriptive labels. A key that
is data, such as a term or a method, or that no table lists, is printed unchanged.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kinvec.cli.flags import to_flag
from kinvec.model.model import Model

_MAX_LIST_LENGTH = 10


class _Section(NamedTuple):
    """The label of a JSON object, and those of its keys. The key "*" matches any unlisted key."""

    label: str | None  # None prints the stored key
    fields: "_Labels"


type _Labels = Mapping[str, str | _Section]

_SETTING_DESCRIPTIONS = {
    "dim": "embedding dimension",
    "window": "context window",
    "min_count": "minimum frequency",
    "negative": "negative samples",
    "sample": "subsampling threshold",
    "lr": "learning rate",
    "seed": "random seed",
    "exponent": "negative sampling exponent",
    "hs": "hierarchical softmax",
    "min_n": "minimum n-gram length",
    "max_n": "maximum n-gram length",
    "buckets": "n-gram hash buckets",
    "phrase_threshold": "phrase score threshold",
    "temperature": "softmax temperature",
    "unordered": "shuffled sequences",
    "alpha": "confidence scale",
    "reg": "regularization",
    "neighbours": "neighbors per item",
    "recency": "recency decay exponent",
    "max_items": "maximum item count",
    "p": "node2vec return parameter",
    "q": "node2vec in-out parameter",
    "walks": "random walks per node",
    "walk_length": "random walk length",
    "ngrams": "maximum n-gram order",
    "characters": "Chinese character terms",
    "tf": "term frequency scaling",
    "size": "image size in pixels",
}
_SETTING_LABELS = {
    name: f"{description} ({to_flag(name)})" for name, description in _SETTING_DESCRIPTIONS.items()
}
_SCORER_LABELS = {
    "rule": "type",
    "ordered": "sequential interactions",
    "clock": "timestamps in seconds",
    "repeats": "recommends history items",
    "habit": "repeat frequency weight",
    "trend": "recent popularity weight",
    "featured": "cold-start user embeddings",
    "spread": "basket size exponent",
    "length": "user embedding norm",
    "once": "last event per item only",
    "unit": "default event weight",
    "alpha": "confidence scale",
    "ridge": "L2 regularization",
    "ridge_per_link": "L2 regularization per event",
    "scale": "rating range",
    "similar_users": "similar-user exponent and shrinkage",
    "type_factors": "factor of each event type",
}
_SCORER_TYPES = {
    "summing": "weighted sum of item embeddings",
    "linking": "item-to-item weights",
    "solving": "least-squares fold-in",
}
_DATA_LABELS: _Labels = {
    "columns": "column of each role",
    "options": _Section(
        "read options",
        {
            "gap": "session gap",
            "min_weight": "minimum weight",
            "event_weights": "event type weights",
            "target_event": "target event",
            "where": "row filters",
            "sequences": "one sequence per line",
            "date_order": "date order",
        },
    ),
    "inferred": _Section(
        "inferred schema",
        {
            "placeholder_users": "placeholder user ids",
            "date_order": "date order",
            "rating_scale": "rating range",
            "rating_threshold": "lowest positive rating",
            "event_names": "event types",
        },
    ),
    "rows_read": "rows read",
    "rows_dropped": "rows dropped",
    "rows_merged": "duplicate rows merged",
    "events_without_user": "anonymous events",
    "recent_events": "popularity normalizer",
    "outlier_timestamps": "outlier timestamps",
    "last_time": "latest timestamp",
    "legacy_last_time": "latest timestamp without fingerprints",
    "users_without_events": "cold-start users",
    "items_without_events": "cold-start items",
    "users_without_features": "users without features",
    "items_without_features": "items without features",
    "feature_columns": _Section(
        "feature columns", {"user_features": "users", "item_features": "items"}
    ),
    "dead_ends": "sink nodes",
    "items_without_vector": "items without a vector",
    "items_in_every_model": "items in every model",
    "users_added": "users added",
    "items_added": "items added",
    "items_replaced": "items replaced",
    "items_frozen": "items frozen",
    "stored_purchases_returned": "stored purchases returned",
}
_CORPUS_LABELS = {
    "encodings": "files by encoding",
    "skipped_files": "files skipped",
    "missing_values": "missing values",
    "tokens_read": "tokens read",
    "tokens_kept": "tokens kept",
    "tokens_stopped": "stop word tokens",
    "tokens_rare": "tokens below --min-count",
    "tokens_sampled": "tokens after subsampling",
    "rare_words": "words below --min-count",
    "words_pretrained": "pretrained words",
    "words_added": "words added",
    "words_frozen": "words frozen",
}
_VALIDATION_LABELS: _Labels = {
    "ranker": _Section(
        None,
        {
            "ndcg": "NDCG@10",
            "gain": "NDCG@10 difference to retrieval",
            "gain_margin": "95% margin of the difference",
        },
    ),
    "ndcg": "NDCG by method",
    "lead": "NDCG difference to second best",
    "lead_margin": "95% margin of the difference",
    "rmse": "RMSE",
    "rmse_margin": "95% margin of RMSE",
    "rmse_of_mean": "RMSE of the global mean",
}
_INDEX_LABELS = {
    "lists": "inverted lists",
    "lift": "bias coordinate scale",
    "by_cosine": "cosine metric",
    "residual": "residual quantization",
    "levels": "[k, probes, candidates]",
    "faster": "used by default",
    "wanted": "target recall@10",
    "recall": "measured recall@10",
    "queries": "test queries",
    "speedup": "single-query speedup",
    "batch_speedup": "batch speedup",
}
_ENCODER_LABELS = {
    **_SETTING_DESCRIPTIONS,
    "input": "input type",
    "weight": "blend weight",
    "encoder": "pretrained model",
    "encoder_version": "encoder version",
}
_INFO_LABELS: _Labels = {
    "dim": "embedding dimension",
    "kind": "model type",
    "format": "file format",
    "settings": _Section("hyperparameters", _SETTING_LABELS),
    "first_settings": _Section("initial hyperparameters", _SETTING_LABELS),
    "loss": "loss per epoch",
    "updates": "incremental updates",
    "ranks": "training ranks",
    "data": _Section("training data", _DATA_LABELS),
    "index": _Section("approximate index", {"*": _Section(None, _INDEX_LABELS)}),
    "storage": _Section(
        "quantization",
        {"type": "data type", "recall": "recall@10", "score_error": "maximum cosine error"},
    ),
    "normalized": "normalized tokens",
    "corpus": _Section("corpus", _CORPUS_LABELS),
    "subwords": _Section("subwords", _SETTING_DESCRIPTIONS),
    "phrases": _Section("phrases", {"keys": "phrases in the vocabulary"}),
    "gensim": "gensim parameters",
    "rule": _Section("scorer", _SCORER_LABELS),
    "repeat_share": "repeat rate",
    "validation": _Section("validation", _VALIDATION_LABELS),
    "columns": "attribute columns",
    "roles": _Section("column of each role", {"text": "text column weights"}),
    "commonest": "most frequent terms",
    "products": "one product per directory",
    "check": _Section("product verification", {"floor": "minimum score"}),
}


def format_model_report(model: Model) -> Iterator[tuple[str, str]]:
    """Yield an indented label and a value for each entry of `model.info`."""
    info = model.info
    row_count = min(len(model), _MAX_LIST_LENGTH)
    first_keys = [model.dictionary.get_key(row) for row in range(row_count)]
    report_fields: dict[str, object] = {
        "keys": info["keys"],
        "dim": info["dim"],
        "first keys": first_keys,
    }
    report_fields |= {name: value for name, value in info.items() if name != "parts"}
    if scorer_spec := info.get("rule"):
        scorer_type = scorer_spec.get("rule", "")
        report_fields["rule"] = {**scorer_spec, "rule": _SCORER_TYPES.get(scorer_type, scorer_type)}
    if feature_columns := info.get("data", {}).get("feature_columns"):
        column_descriptions = {
            prefix: [f"{column['name']} ({column['type']})" for column in columns]
            for prefix, columns in feature_columns.items()
        }
        report_fields["data"] = {**info["data"], "feature_columns": column_descriptions}
    for encoder_number, encoder_spec in enumerate(info.get("parts", ()), 1):
        report_fields[f"encoder {encoder_number}"] = {
            name: value for name, value in encoder_spec.items() if not isinstance(value, list)
        }  # the lists are stop words and user words, which are too long to print
    encoder_sections = {
        name: _Section(None, _ENCODER_LABELS)
        for name in report_fields
        if name.startswith("encoder ")
    }
    yield from _format_record(report_fields, {**_INFO_LABELS, **encoder_sections})


def _format_record(
    report_fields: Mapping[str, object], labels: _Labels, indent: str = ""
) -> Iterator[tuple[str, str]]:
    for name, value in report_fields.items():
        label_entry = labels.get(name, labels.get("*", name))
        section = label_entry if isinstance(label_entry, _Section) else _Section(label_entry, {})
        label = indent + (section.label or name)
        if isinstance(value, dict):
            yield label, "" if value else "none"
            yield from _format_record(value, section.fields, indent + "  ")
        elif isinstance(value, list):
            yield label, _format_list(value)
        else:
            yield label, _format_value(value)


def _format_list(values: list[object]) -> str:
    """Join `values`, eliding the middle of a long list."""
    if len(values) > _MAX_LIST_LENGTH:
        values = [*values[:5], "...", *values[-4:]]
    formatted_values = list(map(_format_value, values))
    separator = " | " if any(" " in cell for cell in formatted_values) else " "
    return separator.join(formatted_values) if formatted_values else "none"


def _format_value(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
