"""Default word2vec hyperparameters, as a function of the corpus size.

With the standard five epochs, a small corpus gives nearly collinear embeddings. It needs more
epochs and a lower embedding dimension.
"""

import numpy as np

from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.data.corpus import Corpus
from kinvec.metadata import Settings
from kinvec.text.characters import HAN_CHARACTER
from kinvec.training.parameters import create_config

# Each tuple has a value for each of `_TOKEN_COUNTS`, and is interpolated in log(token count).
_TOKEN_COUNTS = (3e4, 3e5, 3e6, 1.5e7, 2e8, 2e9)
_DIMENSIONS = (32, 48, 64, 128, 128, 128)
_EPOCH_COUNTS = (50, 24, 15, 10, 5, 3)
_WINDOW_SIZES = (4, 4, 8, 8, 8, 8)
_CBOW_LEARNING_RATES = (0.025, 0.025, 0.04, 0.05, 0.05, 0.05)

_SKIPGRAM_LEARNING_RATE = 0.05
_PRETRAINED_LR_FACTOR = 0.25  # the full learning rate would overwrite the pretrained vectors
_MIN_UPDATE_LR_FACTOR = 0.4  # relative to the learning rate of the initial training
_NGRAM_RANGE = (3, 6)
_CHINESE_NGRAM_RANGE = (1, 3)  # Chinese words are short, and each character is a morpheme


def get_default_min_count(token_count: int) -> int:
    """Return the default `min_count`, which is lower for a corpus with a small `token_count`."""
    for min_count, min_token_count in [(5, 100_000), (3, 30_000), (2, 10_000)]:
        if token_count >= min_token_count:
            return min_count
    return 1


def resolve_config(
    overrides: Settings, corpus: Corpus, is_pretrained: bool = False
) -> Word2VecConfig:
    """Return a config from `overrides` merged over the defaults for the size of `corpus`."""
    token_count = int(corpus.counts.sum())
    learning_rate = _SKIPGRAM_LEARNING_RATE
    if overrides.get("method") == "cbow":
        # Each context word receives the full gradient, so a wider window needs a lower `lr`.
        window_factor = min(max(_WINDOW_SIZES) / int(overrides.get("window", 1)), 1)
        learning_rate = _interpolate_default(_CBOW_LEARNING_RATES, token_count) * window_factor
    if is_pretrained:
        learning_rate *= _PRETRAINED_LR_FACTOR
    defaults: Settings = {
        "method": "skipgram",
        # The SIMD kernels process 16 floats at a time.
        "dim": round(_interpolate_default(_DIMENSIONS, token_count) / 16) * 16,
        "window": round(_interpolate_default(_WINDOW_SIZES, token_count)),
        "epochs": round(_interpolate_default(_EPOCH_COUNTS, token_count)),
        "negative": 0 if overrides.get("hs") else 5,
        # In a small vocabulary every word is frequent, so a fixed threshold would drop most tokens.
        "sample": float(f"{np.clip(10 / len(corpus.counts), 1e-4, 1):.1g}"),
        "lr": float(f"{learning_rate:.2g}"),
        "seed": 1,
    }
    if overrides.get("subwords"):
        min_n, max_n = _CHINESE_NGRAM_RANGE if _is_mostly_chinese(corpus) else _NGRAM_RANGE
        defaults["min_n"] = min(min_n, int(overrides.get("max_n", min_n)))
        defaults["max_n"] = max(max_n, int(overrides.get("min_n", max_n)))
    return create_config(Word2VecConfig, defaults | overrides)


def resolve_update_config(
    initial_settings: Settings, overrides: Settings, new_token_count: int, total_token_count: int
) -> Word2VecConfig:
    """Return a config from `overrides` merged over `initial_settings`, scaled for an update."""
    default_epochs = round(_interpolate_default(_EPOCH_COUNTS, total_token_count))
    lr_factor = max(new_token_count / total_token_count, _MIN_UPDATE_LR_FACTOR)
    defaults: Settings = {
        "epochs": min(int(initial_settings["epochs"]), default_epochs),
        "lr": float(f"{float(initial_settings['lr']) * lr_factor:.2g}"),
    }
    return create_config(Word2VecConfig, initial_settings | defaults | overrides)


def _interpolate_default(default_values: tuple[float, ...], token_count: int) -> float:
    return float(np.interp(np.log(token_count), np.log(_TOKEN_COUNTS), default_values))


def _is_mostly_chinese(corpus: Corpus) -> bool:
    frequent_words = corpus.dictionary.get_keys(list(range(min(len(corpus.counts), 1_000))))
    chinese_count = sum(HAN_CHARACTER.match(word) is not None for word in frequent_words)
    return 2 * chinese_count > len(frequent_words)
