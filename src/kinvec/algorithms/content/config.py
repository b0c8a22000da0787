"""The hyperparameters of content models. The CLI imports this module, so it avoids Polars."""

from dataclasses import dataclass

from kinvec.training.parameters import COMMON_PARAMETERS, ParameterSpec

_TERM_OPTIONS = ("stopwords", "user_dict", "min_count", "tf")

# The options that each method of `train_catalog` accepts, besides `seed` and `threads`.
CATALOG_METHODS = {
    "tfidf": (*_TERM_OPTIONS, "ngrams", "characters"),
    "lsa": (*_TERM_OPTIONS, "ngrams", "characters", "dim"),
    "lda": (*_TERM_OPTIONS, "ngrams", "characters", "dim"),
    "words": (*_TERM_OPTIONS, "vectors", "dim"),
    "encoder": ("encoder", "device"),
}

_ENCODER_PARAMETERS = {
    "encoder": ParameterSpec("pretrained encoder: a Hugging Face model name or a directory", str),
    "device": ParameterSpec("PyTorch device, such as cpu or cuda (default: a GPU if any)", str),
    "threads": COMMON_PARAMETERS["threads"],
}
CATALOG_PARAMETERS = {
    "method": ParameterSpec(
        "text embedding method (default: tfidf)", str, choices=tuple(CATALOG_METHODS)
    ),
    "ngrams": ParameterSpec("maximum word n-gram length", int, 1, 5),
    "characters": ParameterSpec("use Chinese characters as terms, instead of word n-grams", bool),
    "tf": ParameterSpec("term frequency: 1 + log(count), or raw", str, choices=("log", "raw")),
    "min_count": COMMON_PARAMETERS["min_count"]._replace(help="minimum document frequency"),
    "dim": ParameterSpec("embedding dimension, or number of topics", int, 1, 2_000),
    "seed": COMMON_PARAMETERS["seed"],
    **_ENCODER_PARAMETERS,
}
IMAGE_PARAMETERS = _ENCODER_PARAMETERS | {
    "size": ParameterSpec("side length of the encoder's input image, in pixels", int, 28, 1_024)
}


@dataclass(frozen=True)
class CatalogConfig:
    """The resolved hyperparameters of a catalog model, as described in `CATALOG_PARAMETERS`."""

    method: str
    threads: int
    seed: int = 1
    ngrams: int = 1
    characters: bool = True
    tf: str = "log"
    min_count: int | None = None  # None means 1 for words and 2 for longer n-grams
    dim: int | None = None  # None means the dimension of the word vectors, or no projection
    encoder: str | None = None
    device: str | None = None
