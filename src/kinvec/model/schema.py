"""Schemas for the arrays and metadata of stored files. The kernels do not check bounds.

For a model only dtypes and shapes are validated, in time independent of its size. Code that uses
stored rows or offsets as indices checks their range itself.

Every validator raises ValueError for an invalid value, or KeyError for a missing array.
"""

import json
import math
import re
import reprlib
import zlib
from collections.abc import Mapping
from typing import Any, cast

from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES
from kinvec.metadata import ModelInfo
from kinvec.typing import NamedArrays

# A pattern of array names, then the allowed dtypes and a symbol for the size of each axis. A symbol
# has one value throughout the model, or throughout the array's prefix if it starts with a dot.
# "_" matches any size.
_ARRAY_SCHEMAS = {
    "vectors|outputs": "f4 keys dim",
    "scales|bias|loyalty|popularity": "f4 keys",
    "idle": "f8 keys",
    r"labels\.indices|column\d+\.indices": "i4 keys",
    r"tokenizer|phrases|thumbnails\.bytes": "u1 _",
    r"index\.\w+\.centres": "f4 .lists _",
    r"index\.\w+\.codebook": "f4 _ 16 _",
    r"index\.\w+\.offsets": "i8 .lists+1",
    r"index\.\w+\.rows": "i4 _",
    r"index\.\w+\.blocks": "u1 _ _",
    r"thumbnails\.offsets|links\.offsets": "i8 keys+1",
    "digests": "i8 _",
    r"rare\.hashes": "i8 rare_words",
    r"rare\.counts": "i4 rare_words",
    "tree": "i4 nodes 2",
    "nodes": "f4 nodes dim",
    r"subwords\.buckets": "i8 ngrams",
    r"subwords\.vectors": "f4 ngrams dim",
    "targets": "f4 keys user_dim",
    r"users\.vectors": "f4 users user_dim",
    "gram": "f4 user_dim user_dim",
    "positions": "f4 ages",
    r"history\.offsets": "i8 sequences+1",
    r"history\.(rows|ages|visits)": "i4 events",
    r"history\.(weights|quantity|purchase_weight)": "f4 events",
    r"history\.(types|is_target)": "u1 events",
    r"history\.time": "f8 events",
    r"history\.(basket|visit)": "i8 events",
    r"item_features\.offsets": "i8 keys+1",
    r"user_features\.offsets": "i8 users+1",
    r"(user|item)_features\.columns": "i4 .nonzeros",
    r"(user|item)_features\.weights": "f4 .nonzeros",
    r"(user|item)_features\.idf": "f4 .terms",
    r"(user|item)_features\.projection": "f4 _ _",
    r"applied\.rows": "i8 applied_rows",
    r"applied\.users": "i4 applied_rows",
    r"links\.rows": "i4 neighbors",
    r"links\.weights": "f4 neighbors",
    r"ranker\.(graph|transitions|neighbors|audience)\.offsets": "i8 keys+1",
    r"ranker\.(graph|transitions|neighbors|audience)\.columns": "i4 .nonzeros",
    r"ranker\.(transitions|neighbors|audience)\.weights": "f4 .nonzeros",
    r"ranker\.graph\.codes": "u1 .nonzeros _",
    r"ranker\.(statistics|vectors)": "f4 keys _",
    r"ranker\.scales": "f4 keys",
    r"ranker\.popular": "i4 _",
    r"ranker\.time": "f8 1",
    r"ranker\.trees\.features": "i4 .trees .splits",
    r"ranker\.trees\.thresholds": "f4 .trees .splits",
    r"ranker\.trees\.children": "i4 .trees .splits 2",
    r"ranker\.trees\.leaves": "f4 .trees .splits+1",
    r"sparse\.values": "f4 nonzeros",
    r"sparse\.terms": "i4,i8 nonzeros",
    r"sparse\.offsets": "i4,i8 keys+1",
    r"part\d+\.idf": "f4,f8 .terms",
    r"part\d+\.projection": "f4,f8 .terms .dim",
    r"part\d+\.centre": "f4,f8 .dim",
    r"part\d+\.whitening": "f4,f8 .dim .dim",
}
# The arrays that each array requires.
_ARRAY_DEPENDENCIES = {
    "labels.indices": ("labels.keys.text",),
    "thumbnails.offsets": ("thumbnails.bytes",),
    "rare.hashes": ("rare.counts",),
    "rare.counts": ("rare.hashes",),
    "applied.rows": ("applied.users", "digests"),
    "applied.users": ("applied.rows",),
    "ranker.audience.offsets": ("ranker.audience.columns", "ranker.audience.weights"),
    "ranker.trees.features": (
        *(f"ranker.trees.{name}" for name in ("thresholds", "children", "leaves")),
        *(f"ranker.graph.{name}" for name in ("offsets", "columns", "codes")),
        *(f"ranker.transitions.{name}" for name in ("offsets", "columns", "weights")),
        *(f"ranker.neighbors.{name}" for name in ("offsets", "columns", "weights")),
        *(f"ranker.{name}" for name in ("statistics", "vectors", "scales", "popular", "time")),
    ),
    "history.quantity": ("history.purchase_weight",),
    "history.purchase_weight": ("history.quantity",),
}
_RECOMMENDER_ARRAYS = (
    *("users.vectors", "popularity", "history.offsets", "history.rows", "history.ages"),
    *("history.weights", "history.visits", "users.keys.text"),
)

# A JSON schema is a type; a tuple of allowed values or types; a list holding the schema of every
# element; or a dict of field schemas. A field name that ends in "?" is optional, and "*" matches
# every field.
type JsonSchema = object

_OPTIONAL_STRING = (str, None)
_SCORER_SCHEMA = {
    "rule": str,
    "ordered": bool,
    "clock": bool,
    "repeats": bool,
    **dict.fromkeys(("spread?", "length?", "trend?", "habit?", "unit?", "alpha?"), float),
    "once?": bool,
    "featured?": bool,
    "type_factors?": [float],
    "similar_users?": [float],
    "scale?": [float],
}
_RECOMMENDER_SCHEMA = {
    "kind": ("log", "graph"),
    "rule": _SCORER_SCHEMA,
    "data": {"columns": {"*": str}, "rows_dropped": {}, "inferred?": {"event_names?": [str]}},
}
_SIDE_FEATURE_SCHEMAS = {
    "category": {"separator": _OPTIONAL_STRING},
    "number": {"format": str, "edges": [float]},
    "text": {},
    "vector": {},
}
_ENCODER_SCHEMA = {
    "input": ("text", "image", None),
    "method": _OPTIONAL_STRING,
    "dim": int,
    "weight": float,
}
_TERM_ENCODER_SCHEMA = {
    "input": ("text",),
    "stopwords": [str],
    "user_words": [[(str, int, None)]],
    "ngrams": (1, 2, 3, 4, 5),
    "characters": bool,
    "tf": ("log", "raw"),
}
_INDEX_SCHEMA = {
    "levels": [[int]],
    "faster": bool,
    "lift": float,
    "wanted": float,
    "by_cosine": bool,
    "residual": bool,
}
_MODEL_SCHEMA = {
    "kind?": str,
    "settings?": {},
    "loss?": [float],
    "updates?": int,
    "subwords?": {"min_n": int, "max_n": int, "buckets": int},
    "check?": {"tolerance": float, "floor": float},
    "index?": {"similar": _INDEX_SCHEMA, "recommend?": _INDEX_SCHEMA},
    "storage?": {"type": ("float16", "int8")},
}
_TABLE_SCHEMA = {"settings": {}, "steps": int, "kind": _OPTIONAL_STRING, "unsigned": bool}
_FEATURE_COLUMN_SCHEMA = {
    "name": str,
    "dim": int,
    "separator": _OPTIONAL_STRING,
    "mean": float,
    "spread": float,
    "encoding": ("number", "one-hot", "multi-hot", "index", "embedding"),
    "style": str,
}
_CHECKPOINT_SCHEMA = {
    "run": str,
    "place": {"totals": [[float]], "share": float},
    "trials": {"choice": {}, "crc32": int},
}


def compute_json_checksum(value: object) -> int:
    """Return the CRC-32 of the JSON of `value`, which a JSON round trip does not change."""
    return zlib.crc32(json.dumps(value).encode())


def validate_checkpoint(arrays: NamedArrays, info: Mapping[str, Any]) -> None:
    """Validate the metadata of a checkpoint. The training loop that restores `arrays` checks them.

    The method selection may hold any method's hyperparameters, so it has a checksum and no schema.
    """
    validate_json(info, _CHECKPOINT_SCHEMA, "info")
    checksum = compute_json_checksum(info["trials"]["choice"])
    if info["trials"]["crc32"] != checksum:
        raise ValueError(
            "the method selection in metadata field 'trials' must have checksum "
            f"{info['trials']['crc32']}; got {checksum}"
        )
    loss_totals, epoch_fraction = info["place"]["totals"], info["place"]["share"]
    has_valid_counts = all(
        sample_count > 0 or sample_count == loss == 0 for loss, sample_count in loss_totals
    )
    if not (loss_totals and has_valid_counts and 0 <= epoch_fraction <= 1):
        raise ValueError(
            "metadata field 'place' must have an epoch fraction from 0 to 1 and loss totals with "
            f"positive counts; got {epoch_fraction} and {loss_totals!r:.60}"
        )


def validate_table(info: Mapping[str, Any]) -> None:
    """Validate the metadata of an embedding table. Its arrays are checked as they are copied."""
    validate_json(info, _TABLE_SCHEMA, "info")
    if not 0 <= info["steps"] < 2**32 - 1:
        raise ValueError(
            f"metadata field 'steps' must be from 0 to {2**32 - 2:,}; got {info['steps']:,}"
        )


def validate_features(arrays: NamedArrays, info: Mapping[str, Any]) -> None:
    """Validate the metadata and embedding shapes of a feature encoder."""
    validate_json(info, {"columns": [_FEATURE_COLUMN_SCHEMA]}, "info")
    if not info["columns"]:
        raise ValueError("metadata field 'columns' must list at least 1 column; got 0")
    for i, column in enumerate(info["columns"]):
        if column["encoding"] == "embedding":
            row_count = column.get("buckets") or len(Dictionary.from_arrays(arrays, f"{i}."))
            shape, expected_shape = arrays[f"{i}.vectors"].shape, (row_count, column["dim"])
            if shape != expected_shape:
                raise ValueError(
                    f"array '{i}.vectors' must have shape {expected_shape}; got {shape}"
                )


def validate_model(arrays: NamedArrays, stored_info: Mapping[str, object]) -> None:
    """Validate the metadata of a model, and the presence, dtypes and shapes of its `arrays`."""
    validate_json(stored_info, _MODEL_SCHEMA, "info")
    info = cast("ModelInfo", stored_info)
    axis_sizes = {"keys": len(Dictionary.from_arrays(arrays)), "1": 1, "2": 2, "16": 16}
    for prefix in {name.partition("keys.")[0] for name in arrays if "keys." in name} - {""}:
        axis_sizes[prefix[:-1]] = len(Dictionary.from_arrays(arrays, prefix))

    is_sparse = "parts" in info and "vectors" not in arrays
    required_names = ["scales", "sparse.values" if is_sparse else "vectors"]
    for name, dependencies in _ARRAY_DEPENDENCIES.items():
        if name in arrays:
            required_names += dependencies
    if "parts" in info:
        required_names += _validate_content_info(info, axis_sizes, is_sparse)
    _require_arrays(arrays, required_names)
    _validate_shapes(arrays, axis_sizes)
    if axis_sizes["keys"] <= 0 or axis_sizes.get("dim", 1) <= 0:
        raise ValueError(
            f"the key count and embedding dimension must be positive; got {axis_sizes['keys']} and "
            f"{axis_sizes.get('dim')}"
        )
    if any(name.startswith("history.") for name in arrays):
        _validate_recommender(arrays, info, axis_sizes)


def _require_arrays(arrays: NamedArrays, required_names: list[str]) -> None:
    if missing_names := [name for name in required_names if name not in arrays]:
        raise KeyError(missing_names[0])


def _validate_recommender(
    arrays: NamedArrays, info: ModelInfo, axis_sizes: Mapping[str, int]
) -> None:
    from kinvec.recommend.scorers import SCORER_CLASSES  # not needed by other models

    validate_json(info, _RECOMMENDER_SCHEMA, "info")
    spec = info["rule"]
    validate_json(spec["rule"], tuple(SCORER_CLASSES), "rule")
    scorer_class = SCORER_CLASSES[spec["rule"]]
    _require_arrays(arrays, [*_RECOMMENDER_ARRAYS, *scorer_class.required_arrays])
    validate_json(spec, dict.fromkeys(scorer_class.get_required_parameters(arrays), float), "rule")
    for prefix in (USER_FEATURES, ITEM_FEATURES):
        if any(name.startswith(f"{prefix}.") for name in arrays):
            _validate_side_features(arrays, info, prefix)
    if len(spec.get("similar_users", ())) not in (0, 2):
        raise ValueError(
            "the similar-user parameters in metadata field 'similar_users' must have 2 values, an "
            f"exponent and a shrinkage; got {len(spec['similar_users']):,}"
        )
    if "scale" in spec and len(spec["scale"]) != 2:
        raise ValueError(
            "the rating scale in metadata field 'scale' must have 2 values, a minimum and a "
            f"maximum; got {len(spec['scale']):,}"
        )
    extra_column_count = axis_sizes["user_dim"] - axis_sizes["dim"]
    allows_extra_columns = "targets" in arrays and scorer_class.supports_extra_target_columns
    if extra_column_count < 0 or (extra_column_count > 0 and not allows_extra_columns):
        raise ValueError(
            f"array 'users.vectors' must have the item vector dimension {axis_sizes['dim']:,}; got "
            f"{axis_sizes['user_dim']:,}"
        )
    if axis_sizes["sequences"] < axis_sizes["users"]:
        raise ValueError(
            "array 'history.offsets' must delimit at least "
            f"{axis_sizes['users']:,} histories, one per "
            f"user; got {axis_sizes['sequences']:,}"
        )
    if axis_sizes.get("ages", 1) <= 0:
        raise ValueError(
            f"array 'positions' must have at least 1 element; got {axis_sizes['ages']}"
        )


def _validate_side_features(arrays: NamedArrays, info: ModelInfo, prefix: str) -> None:
    array_names = "offsets", "columns", "weights", "idf", "terms.keys.text"
    _require_arrays(arrays, [f"{prefix}.{name}" for name in array_names])
    column_schema = {"name": str, "type": tuple(_SIDE_FEATURE_SCHEMAS)}
    validate_json(info["data"], {"feature_columns": {prefix: [column_schema]}}, "data")
    for column in info["data"]["feature_columns"][prefix]:
        validate_json(column, _SIDE_FEATURE_SCHEMAS[column["type"]], "feature_columns")


def _validate_content_info(
    info: ModelInfo, axis_sizes: dict[str, int], is_sparse: bool
) -> list[str]:
    """Validate the encoder specs, add their dimensions to `axis_sizes`, and list the required
    arrays.
    """
    validate_json(info, {"kind": str, "parts": [_ENCODER_SCHEMA], "columns": [str]}, "info")
    required_names = []
    for i in range(len(info["columns"])):
        required_names += [f"column{i}.indices", f"column{i}.keys.text"]
    for i, spec in enumerate(info["parts"]):
        axis_sizes[f"part{i}.dim"] = spec["dim"]
        if spec["weight"] < 0 or (spec["method"] == "tfidf") != is_sparse:
            raise ValueError(
                f"encoder {i} must have a non-negative weight, and the method 'tfidf' if and only "
                f"if the vectors are sparse; got weight {spec['weight']} and method "
                f"{spec['method']!r:.40} with {'sparse' if is_sparse else 'dense'} vectors"
            )
        if spec["method"] == "encoder":
            validate_json(spec, {"encoder": str, "revision": _OPTIONAL_STRING}, "part")
            if spec["input"] == "image":
                validate_json(spec, {"size": int}, "part")
        elif spec["input"] is not None:
            validate_json(spec, _TERM_ENCODER_SCHEMA, "part")
            required_names.append(f"part{i}.terms.keys.text")
            if not is_sparse:
                required_names.append(f"part{i}.projection")
    axis_sizes["dim"] = sum(spec["dim"] for spec in info["parts"])
    if is_sparse:
        if len(info["parts"]) != 1 or axis_sizes.get("part0.terms") != axis_sizes["dim"]:
            raise ValueError(
                "a sparse model must have 1 encoder whose term count equals the dimension "
                f"{axis_sizes['dim']:,}; got {len(info['parts'])} encoders and term count "
                f"{axis_sizes.get('part0.terms')}"
            )
        required_names += ["sparse.terms", "sparse.offsets"]
    return required_names


def _validate_shapes(arrays: NamedArrays, axis_sizes: dict[str, int]) -> None:
    """Check `arrays` against `_ARRAY_SCHEMAS`, and bind each new axis symbol in `axis_sizes`."""
    for name, array in arrays.items():
        schemas = (
            schema_text
            for pattern, schema_text in _ARRAY_SCHEMAS.items()
            if re.fullmatch(pattern, name)
        )
        if (schema := next(schemas, None)) is None:
            continue
        dtypes, *axes = schema.split()
        is_valid = array.dtype.str[1:] in dtypes and array.ndim == len(axes)
        for axis, axis_size in zip(axes, array.shape, strict=False):
            axis_symbol, _, size_increment = axis.partition("+")
            if axis_symbol == "_":
                continue
            if axis_symbol.startswith("."):
                axis_symbol = name.rpartition(".")[0] + axis_symbol
            symbol_value = axis_size - int(size_increment or 0)
            is_valid &= axis_sizes.setdefault(axis_symbol, symbol_value) == symbol_value
        if not is_valid:
            raise ValueError(
                f"array {name!r} must have dtype {dtypes} and shape "
                f"({', '.join(str(axis_sizes.get(axis, axis)) for axis in axes)}); "
                f"got {array.dtype} "
                f"{array.shape}"
            )


def validate_json(value: object, schema: JsonSchema, name: str) -> None:
    """Raise ValueError unless `value`, the JSON field `name`, conforms to `schema`."""
    if isinstance(schema, dict) and isinstance(value, dict):
        field_schemas = dict.fromkeys(value, schema["*"]) if "*" in schema else schema
        for declared_name, field_schema in field_schemas.items():
            field_name = declared_name.removesuffix("?")
            if field_name in value or field_name == declared_name:
                validate_json(value.get(field_name, ...), field_schema, field_name)
    elif isinstance(schema, list) and isinstance(value, list):
        for element in value:
            validate_json(element, schema[0], name)
    else:
        alternatives = schema if isinstance(schema, tuple) else (schema,)
        if not any(_matches_scalar(value, alternative) for alternative in alternatives):
            expected_text = " or ".join(map(_format_schema, alternatives))
            actual_text = "no value" if value is ... else reprlib.repr(value)
            raise ValueError(
                f"metadata field {name!r:.60} must be {expected_text}; got {actual_text:.60}"
            )


def _format_schema(schema: JsonSchema) -> str:
    """Return the type name or the literal value that `schema` requires, for an error message."""
    if isinstance(schema, dict | list):
        return type(schema).__name__
    return schema.__name__ if isinstance(schema, type) else repr(schema)


def _matches_scalar(value: object, schema: JsonSchema) -> bool:
    """Return whether `value` has the type `schema` or equals it. An int also matches float."""
    if type(value) is int and schema in (int, float):
        return abs(value) < 2**63
    if type(value) is float and schema is float:
        return math.isfinite(value)
    return type(value) is schema or (type(value) is type(schema) and value == schema)
