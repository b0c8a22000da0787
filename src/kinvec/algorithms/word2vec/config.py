"""The hyperparameters of word2vec. The CLI imports this module, so it avoids Numba and Polars."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from kinvec.devices import check_device
from kinvec.errors import InputError
from kinvec.metadata import Settings
from kinvec.text.subwords import MAX_NGRAM_LENGTH, SubwordHasher
from kinvec.training.parameters import COMMON_PARAMETERS, ParameterSpec, get_device_setting
from kinvec.validation import reject_unused_options

NOISE_EXPONENT = 0.75
MAX_CUDA_WINDOW = 50  # a CUDA tile holds 128 tokens

WORD2VEC_PARAMETERS = {
    "method": ParameterSpec(
        "skipgram predicts a word from each context word; cbow from their mean",
        str,
        choices=("skipgram", "cbow"),
    ),
    "dim": COMMON_PARAMETERS["dim"],
    "window": COMMON_PARAMETERS["window"],
    "min_count": COMMON_PARAMETERS["min_count"]._replace(help="minimum frequency of a word"),
    "epochs": COMMON_PARAMETERS["epochs"],
    "negative": COMMON_PARAMETERS["negative"]._replace(min_value=0),
    "sample": COMMON_PARAMETERS["sample"],
    "lr": COMMON_PARAMETERS["lr"],
    "seed": COMMON_PARAMETERS["seed"],
    "threads": COMMON_PARAMETERS["threads"],
    "exponent": COMMON_PARAMETERS["exponent"],
    "hs": ParameterSpec("use hierarchical softmax; `negative` then defaults to 0", bool),
    "subwords": ParameterSpec("learn character n-grams, for out-of-vocabulary words", bool),
    "min_n": ParameterSpec("minimum subword n-gram length", int, 1, MAX_NGRAM_LENGTH),
    "max_n": ParameterSpec("maximum subword n-gram length", int, 1, MAX_NGRAM_LENGTH),
    "buckets": ParameterSpec("number of hash buckets for subword n-grams", int, 1, 2**31 - 1),
    "phrases": ParameterSpec("detect collocations and join them, as in new_york", bool),
    "phrase_threshold": ParameterSpec("minimum normalized PMI of a phrase", float, 0, 1),
    "device": COMMON_PARAMETERS["device"],
    "vectors": ParameterSpec("pretrained embeddings to initialize from: a model or file", str),
}

# Each optional feature, and the parameters that have no effect without it.
DEPENDENT_PARAMETERS = {
    "hs": (),
    "subwords": ("min_n", "max_n", "buckets"),
    "phrases": ("phrase_threshold",),
}


@dataclass(frozen=True)
class Word2VecConfig:
    """The resolved hyperparameters of one word2vec run, as described in `WORD2VEC_PARAMETERS`.

    The field names are the public parameter names, which models and checkpoints also store.
    """

    method: str
    dim: int
    window: int
    min_count: int
    epochs: int
    negative: int
    sample: float
    lr: float
    seed: int
    threads: int
    exponent: float = NOISE_EXPONENT
    hs: bool = False
    subwords: bool = False
    min_n: int = 3
    max_n: int = 6
    buckets: int = 2_000_000
    phrases: bool = False
    phrase_threshold: float = 0.6
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not (self.negative or self.hs):
            raise InputError("`negative` must be at least 1 without `hs=True`; got 0.")
        if self.min_n > self.max_n:
            raise InputError(
                f"`min_n` must not exceed `max_n`; got `min_n={self.min_n}` and "
                f"`max_n={self.max_n}`."
            )

    @property
    def subword_hashing(self) -> SubwordHasher:
        """The mapping from words to the hash buckets of their character n-grams."""
        return SubwordHasher(self.min_n, self.max_n, self.buckets)

    def to_record(self) -> Settings:
        """Return the stored settings, without `device`, unused features or a default exponent."""
        stored_settings: Settings = asdict(self)
        omitted_names = {"device"}
        for feature, dependent_names in DEPENDENT_PARAMETERS.items():
            if not stored_settings[feature]:
                omitted_names |= {feature, *dependent_names}
        if self.exponent == NOISE_EXPONENT:
            omitted_names.add("exponent")
        return {name: value for name, value in stored_settings.items() if name not in omitted_names}


def check_dependent_parameters(settings: Mapping[str, object]) -> None:
    """Raise InputError if `settings` has a parameter of a feature that it does not enable."""
    for feature, dependent_names in DEPENDENT_PARAMETERS.items():
        if not settings.get(feature):
            reject_unused_options(settings.keys() & dependent_names, f"without `{feature}=True`")


def check_word2vec_device(settings: Settings) -> None:
    """Raise an error unless the `device` in `settings` can train word2vec with those settings."""
    check_device(get_device_setting(settings), find_cuda_unsupported_option(settings))


def find_cuda_unsupported_option(settings: Mapping[str, object]) -> str | None:
    """Return the first of `settings` that the word2vec CUDA kernel does not support, or None."""
    for name in ("hs", "subwords"):
        if settings.get(name):
            return f"`{name}=True`"
    window = settings.get("window")
    if isinstance(window, int) and window > MAX_CUDA_WINDOW:
        return f"`window={window}`, only up to {MAX_CUDA_WINDOW}"
    return None
