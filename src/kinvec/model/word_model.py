"""Word embedding models with subword vectors or phrases."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np

from kinvec.errors import InputError, create_corruption_error
from kinvec.metadata import ModelInfo
from kinvec.model.model import Model
from kinvec.text.phrases import PhraseJoiner, join_phrase
from kinvec.text.subwords import MAX_NGRAM_LENGTH, SubwordHasher
from kinvec.text.token_stream import CLAUSE_BOUNDARY, decode_token_stream, encode_pretokenized_text
from kinvec.typing import Array, FloatArray, NamedArrays, UInt8Array

if TYPE_CHECKING:
    from kinvec.text.tokenizer import Tokenizer

_SUBWORD_ARRAYS = ("subwords.buckets", "subwords.vectors")
_ROW_INDEPENDENT_ARRAYS = (*_SUBWORD_ARRAYS, "phrases", "tokenizer")


def encode_json_array(value: object) -> UInt8Array:
    """Serialize `value` to a byte array, for JSON too large to parse whenever a model is opened."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json_array(arrays: NamedArrays, name: str) -> Any:
    """Parse the JSON in `arrays[name]`; the inverse of `encode_json_array`."""
    try:
        return json.loads(arrays[name].tobytes())
    except (KeyError, ValueError, RecursionError) as error:
        raise create_corruption_error(
            f"array {name!r} must exist and hold valid JSON; got {type(error).__name__}: "
            f"{error!s:.80}"
        ) from None


class SubwordTable:
    """The vectors of character n-grams. `buckets` lists the sorted hash buckets that have one."""

    def __init__(self, arrays: NamedArrays, info: ModelInfo) -> None:
        try:
            subword_spec = info["subwords"]
            self.hashing = SubwordHasher(
                subword_spec["min_n"], subword_spec["max_n"], subword_spec["buckets"]
            )
            self.buckets, self.vectors = arrays["subwords.buckets"], arrays["subwords.vectors"]
            is_valid = self.vectors.shape == (len(self.buckets), info["dim"])
            is_valid &= subword_spec["max_n"] <= MAX_NGRAM_LENGTH and subword_spec["buckets"] > 0
        except (KeyError, TypeError):
            is_valid = False
        if not is_valid:
            shapes = {name: arrays[name].shape for name in _SUBWORD_ARRAYS if name in arrays}
            raise create_corruption_error(
                "the subword table must have one vector per stored bucket, 'max_n' at most "
                f"{MAX_NGRAM_LENGTH} and positive 'buckets'; got shapes {shapes} and parameters "
                f"{info.get('subwords')!r:.80}"
            )

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays by stored name."""
        return {"subwords.buckets": self.buckets, "subwords.vectors": self.vectors}

    def embed_word(self, word: str) -> FloatArray | None:
        """Return the mean n-gram vector of `word`, or None if none of its n-grams has a vector.

        An unknown n-gram contributes a zero vector to the mean.
        """
        word_buckets = self.hashing.compute_buckets([word])[1]
        rows = self.buckets.searchsorted(word_buckets)
        is_in_range = rows < len(self.buckets)
        rows = rows[is_in_range]
        rows = rows[self.buckets[rows] == word_buckets[is_in_range]]
        if not len(rows):
            return None
        vector_sum: FloatArray = self.vectors[rows].sum(axis=0)
        return vector_sum / np.float32(len(word_buckets))


class WordModel(Model):
    """A word embedding model with subword vectors or phrases.

    With subwords, `model[word]` embeds an out-of-vocabulary word, although `word in model` is
    False.
    """

    stored_class_name = "words"

    @cached_property
    def phrases(self) -> list[str]:
        """The keys that are multi-word phrases, in row order."""
        phrase_keys = {join_phrase(phrase) for phrases in self._phrase_passes for phrase in phrases}
        return [key for key in self.keys if key in phrase_keys]

    @override
    def segment(self, text: str) -> list[str]:
        if "tokenizer" not in self.arrays:
            raise InputError("`segment` requires a stored tokenizer, which imported vectors lack.")
        if self.info["normalized"]:
            token_stream = self._tokenizer.tokenize_to_stream(text)
        else:
            token_stream = encode_pretokenized_text(text)
        output_tokens = []
        for tokens, _ in decode_token_stream(token_stream):
            for joiner in self._phrase_joiners:
                tokens = joiner.join_phrases(tokens)
            output_tokens += [token for token in tokens if token not in self._stopwords]
        return output_tokens

    @override
    def select_first_keys(self, count: int) -> Model:
        truncated_model = super().select_first_keys(count)
        if truncated_model is self:
            return self
        shared_arrays = {
            name: self.arrays[name] for name in _ROW_INDEPENDENT_ARRAYS if name in self.arrays
        }
        return WordModel.from_arrays(
            truncated_model.dictionary, truncated_model.arrays | shared_arrays, truncated_model.info
        )

    @override
    def _embed_unknown_key(self, key: object) -> FloatArray | None:
        if not (isinstance(key, str) and key.strip() and self.info.get("subwords")):
            return None
        return self._subword_table.embed_word(self.key_resolver.get_key_variants(key)[-1])

    @cached_property
    def _subword_table(self) -> SubwordTable:
        return SubwordTable(self.arrays, self.info)

    @cached_property
    def _phrase_passes(self) -> list[list[list[str]]]:
        """The tokens of each phrase, for each pass of phrase detection."""
        return decode_json_array(self.arrays, "phrases") if self.info.get("phrases") else []

    @cached_property
    def _phrase_joiners(self) -> list[PhraseJoiner[str]]:
        return [
            PhraseJoiner({tuple(phrase): join_phrase(phrase) for phrase in phrases})
            for phrases in self._phrase_passes
        ]

    @cached_property
    def _stopwords(self) -> set[str]:
        return set(decode_json_array(self.arrays, "tokenizer")["stopwords"]) | {CLAUSE_BOUNDARY}

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from kinvec.text.tokenizer import Tokenizer

        user_words = decode_json_array(self.arrays, "tokenizer")["user_words"]
        return Tokenizer(user_words, mark_clause_boundaries=True)
