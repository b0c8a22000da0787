"""Opening a `.kinvec` model file as the class that it names."""

from collections.abc import Container
from typing import cast

from kinvec.data.dictionary import Dictionary
from kinvec.errors import ModelTooNewError
from kinvec.metadata import ModelInfo
from kinvec.model.model import Model
from kinvec.model.serialization import CLASS_NAME_KEY, read_kinvec_file
from kinvec.typing import StrPath


def open_model(path: StrPath, memory_map: bool = True) -> Model:
    """Open a `.kinvec` file. `kinvec.load` documents `memory_map`, and also reads other formats."""
    file, stored_arrays, stored_info = read_kinvec_file(path, "model", memory_map)
    info = cast("ModelInfo", stored_info)
    class_name = file.metadata.get(CLASS_NAME_KEY) or infer_class_name(stored_arrays, info)
    model_class = _import_model_class(class_name)
    if model_class is None:
        raise ModelTooNewError(
            f"{path} has the unknown model class {class_name!r}. Upgrade kinvec."
        )
    has_encoders, has_dense_vectors = "parts" in info, "vectors" in stored_arrays
    if model_class.is_content_model != has_encoders or model_class.is_sparse == has_dense_vectors:
        raise file.create_corruption_error(
            f"model class {class_name!r} requires encoders={model_class.is_content_model} and "
            f"dense vectors={not model_class.is_sparse}; got {has_encoders} and {has_dense_vectors}"
        )
    arrays = {name: array for name, array in stored_arrays.items() if not name.startswith("keys.")}
    return model_class.from_arrays(Dictionary.from_arrays(stored_arrays), arrays, info)


def infer_class_name(array_names: Container[str], info: ModelInfo) -> str:
    """Return the `stored_class_name` for a file from an earlier release, which has none."""
    if "parts" in info:
        return "content" if "vectors" in array_names else "sparse"
    if info.get("subwords") or info.get("phrases"):
        return "words"
    return "vectors"


def _import_model_class(class_name: str) -> type[Model] | None:
    """Return the class named `class_name`. Imports are lazy, so a dense model loads no SciPy."""
    match class_name:
        case "vectors":
            return Model
        case "words":
            from kinvec.model.word_model import WordModel

            return WordModel
        case "content":
            from kinvec.model.content_model import ContentModel

            return ContentModel
        case "sparse":
            from kinvec.model.sparse_model import SparseModel

            return SparseModel
    return None
