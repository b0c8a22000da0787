"""Embeddings, nearest-neighbor search and recommendations for words, products and users.

Public names are imported lazily, so a program that only queries a model never loads the trainers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kinvec.api.align import align as align
    from kinvec.api.blend import blend as blend
    from kinvec.api.delete_users import delete_users as delete_users
    from kinvec.api.index import index as index
    from kinvec.api.recommenders import evaluate as evaluate
    from kinvec.api.recommenders import train_log as train_log
    from kinvec.api.recommenders import tune as tune
    from kinvec.api.train_catalog import train_catalog as train_catalog
    from kinvec.api.train_graph import train_graph as train_graph
    from kinvec.api.train_images import train_images as train_images
    from kinvec.api.train_text import train_text as train_text
    from kinvec.api.update.dispatch import update as update
    from kinvec.data.categorical_encoding import Hasher as Hasher
    from kinvec.data.dictionary import Dictionary as Dictionary
    from kinvec.embedding_table.table import Table as Table
    from kinvec.errors import KinvecError as KinvecError
    from kinvec.errors import UnknownKeyError as UnknownKeyError
    from kinvec.formats.export import export as export
    from kinvec.formats.load import load as load
    from kinvec.formats.result_export import export_recommended as export_recommended
    from kinvec.formats.result_export import export_similar as export_similar
    from kinvec.io.readers.corpus.segmentation import segment as segment
    from kinvec.metrics.word_similarity import evaluate_analogies as evaluate_analogies
    from kinvec.metrics.word_similarity import evaluate_pairs as evaluate_pairs
    from kinvec.model.hits import Hits as Hits
    from kinvec.model.model import Model as Model
    from kinvec.model.product_verification import check as check
    from kinvec.model.serialization import verify_checksums as verify_checksums
    from kinvec.preprocessing.features import Features as Features
    from kinvec.preprocessing.sklearn_encoder import FeatureEncoder as FeatureEncoder
    from kinvec.server.launcher import serve as serve
    from kinvec.visualization.explore import explore as explore
    from kinvec.visualization.plot import plot as plot

__version__ = "0.1.0"

_EXPORT_MODULES = {
    "Dictionary": "data.dictionary",
    "Hasher": "data.categorical_encoding",
    "Table": "embedding_table.table",
    "Features": "preprocessing.features",
    "FeatureEncoder": "preprocessing.sklearn_encoder",
    "Hits": "model.hits",
    "KinvecError": "errors",
    "Model": "model.model",
    "UnknownKeyError": "errors",
    "evaluate": "api.recommenders",
    "evaluate_analogies": "metrics.word_similarity",
    "evaluate_pairs": "metrics.word_similarity",
    "export": "formats.export",
    "export_recommended": "formats.result_export",
    "export_similar": "formats.result_export",
    "load": "formats.load",
    "explore": "visualization.explore",
    "plot": "visualization.plot",
    "segment": "io.readers.corpus.segmentation",
    "train_catalog": "api.train_catalog",
    "train_images": "api.train_images",
    "blend": "api.blend",
    "update": "api.update.dispatch",
    "delete_users": "api.delete_users",
    "align": "api.align",
    "index": "api.index",
    "serve": "server.launcher",
    "check": "model.product_verification",
    "train_graph": "api.train_graph",
    "train_log": "api.recommenders",
    "train_text": "api.train_text",
    "tune": "api.recommenders",
    "verify_checksums": "model.serialization",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'kinvec' has no attribute {name!r}")
    return getattr(import_module(f"kinvec.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})
