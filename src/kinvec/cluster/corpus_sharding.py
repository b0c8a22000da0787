"""Distributed corpus encoding: each rank encodes its shard, and all ranks share one vocabulary."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kinvec.algorithms.word2vec.defaults import get_default_min_count
from kinvec.algorithms.word2vec.text_pipeline import EncodedText, TextInput, encode_text
from kinvec.cluster.input_sharding import TextShard
from kinvec.data.corpus import Corpus, RareCounts
from kinvec.data.dictionary import Dictionary, decode_keys, select_frequent
from kinvec.data.fingerprints import hash_strings
from kinvec.data.key_index import KeyIndex
from kinvec.distributed.process_group import Message, ProcessGroup
from kinvec.distributed.routing import KeyExchange, partition_keys
from kinvec.embedding_table.shard_files import to_key_batch
from kinvec.errors import InputError, NoWordsError
from kinvec.kernels.hash_index import remap_rows
from kinvec.metadata import CorpusStats
from kinvec.training.loop import ProgressCallback


class _GlobalVocabulary(NamedTuple):
    """The words that reach `min_count` over all shards, and the counts of the other words."""

    dictionary: Dictionary
    rare_word_count: int
    rare_counts: RareCounts


def encode_sharded_text(
    process_group: ProcessGroup,
    shard: TextShard,
    text_input: TextInput,
    progress: ProgressCallback | None,
) -> EncodedText:
    """Encode `text_input`, which reads `shard`, with the global vocabulary and statistics."""

    def encode_local_shard() -> EncodedText:
        try:
            return encode_text(text_input.reader, text_input.settings | {"min_count": 1}, progress)
        except NoWordsError:
            raise InputError(
                f"Shard {process_group.rank + 1} of {process_group.world_size} contains no words. "
                "Use fewer ranks, or add line breaks to `paths`: each shard requires at least 1 "
                "token."
            ) from None

    local_corpus, _, arrays, info = process_group.run_with_heartbeat(encode_local_shard)
    corpus_stats = info["corpus"] = _reduce_corpus_stats(process_group, shard, info["corpus"])
    default_min_count = get_default_min_count(corpus_stats["tokens_read"])
    min_count = int(text_input.settings.get("min_count", default_min_count))
    vocabulary = _merge_vocabularies(process_group, local_corpus, min_count)
    word_counts = np.asarray(vocabulary.dictionary.counts)
    corpus_stats["tokens_kept"], corpus_stats["rare_words"] = (
        int(word_counts.sum()),
        vocabulary.rare_word_count,
    )
    corpus_stats["tokens_rare"] = (
        corpus_stats["tokens_read"] - corpus_stats["tokens_stopped"] - corpus_stats["tokens_kept"]
    )
    arrays |= vocabulary.rare_counts.to_arrays()
    del arrays["digests"]  # they cover only this rank's shard

    def remap_corpus() -> Corpus:
        global_indices = vocabulary.dictionary.encode(list(local_corpus.dictionary))
        remap_rows(local_corpus.indices, np.append(np.zeros(2, np.int32), global_indices))
        return Corpus(
            vocabulary.dictionary, local_corpus.indices, local_corpus.offsets, word_counts
        )

    return EncodedText(process_group.run_with_heartbeat(remap_corpus), min_count, arrays, info)


def _reduce_corpus_stats(
    process_group: ProcessGroup, shard: TextShard, local_stats: CorpusStats
) -> CorpusStats:
    """Return `local_stats` with the line, token and file counts of all ranks."""
    rank_stats = process_group.all_gather_json("the corpus statistics", local_stats)
    encoding_counts = Counter(_merge_encodings(process_group, shard).values())
    return local_stats | {
        "lines": sum(corpus_stats["lines"] for corpus_stats in rank_stats),
        "tokens_read": sum(corpus_stats["tokens_read"] for corpus_stats in rank_stats),
        "tokens_stopped": sum(corpus_stats["tokens_stopped"] for corpus_stats in rank_stats),
        "skipped_files": encoding_counts[None],
        "encodings": {name: count for name, count in encoding_counts.items() if name is not None},
    }


def _merge_encodings(process_group: ProcessGroup, shard: TextShard) -> dict[int, str | None]:
    """Return each file's encoding. Raise InputError if it differs between ranks."""
    encodings: dict[int, str | None] = {}
    local_encodings = list(shard.encodings.items())
    for rank_encodings in process_group.all_gather_json("the file encodings", local_encodings):
        for file_index, encoding in rank_encodings:
            previous_encoding = encodings.get(file_index, "ascii")
            if previous_encoding == "ascii":
                encodings[file_index] = encoding
            elif encoding not in ("ascii", previous_encoding):
                raise InputError(
                    f"Shards of {shard.files[file_index].path} were detected as different "
                    f"encodings, {previous_encoding} and {encoding}; expected one encoding per "
                    "file. Pass `encoding`."
                )
    return encodings


def _merge_vocabularies(
    process_group: ProcessGroup, corpus: Corpus, min_count: int
) -> _GlobalVocabulary:
    """Sum the word counts of every rank's `corpus`, and apply `min_count`.

    Each word is counted on its owner rank, so no rank holds the strings of all the rare words.
    """
    world_size = process_group.world_size
    key_bytes = process_group.run_with_heartbeat(lambda: corpus.dictionary.to_arrays()["keys.text"])
    partition = process_group.run_with_heartbeat(
        lambda: partition_keys(to_key_batch(np.zeros(0, np.int64), key_bytes, True), world_size)
    )
    key_messages = process_group.all_to_all("the word exchange", partition.messages)
    exchange = KeyExchange(process_group, partition, key_messages, True)
    received_counts = exchange.send_to_owners(corpus.counts[np.argsort(partition.inverse_indices)])

    def count_owned_words() -> tuple[Message, tuple[int, int]]:
        """Return this rank's vocabulary shard, with its word count and its highest frequency."""
        key_index = KeyIndex()
        rows = key_index.find_rows(exchange.keys, add=True)
        owned_counts = np.zeros(key_index.row_count, np.int64)
        np.add.at(owned_counts, rows, received_counts)
        frequent_rows = np.flatnonzero(owned_counts >= min_count)
        rare_rows = np.flatnonzero(owned_counts < min_count)
        message = (
            key_index.pack_keys(frequent_rows)[0],
            owned_counts[frequent_rows],
            hash_strings(decode_keys(key_index.pack_keys(rare_rows)[0], len(rare_rows))),
            owned_counts[rare_rows].astype(np.int32),
        )
        return message, (key_index.row_count, int(owned_counts.max(initial=0)))

    local_message, local_summary = process_group.run_with_heartbeat(count_owned_words)
    rank_summaries = process_group.all_gather_json("the vocabulary sizes", local_summary)
    shard_sizes, max_counts = zip(*rank_summaries, strict=True)
    if max(max_counts) < min_count:  # raises the same error as single-process training
        select_frequent(np.repeat(max_counts, shard_sizes), min_count, "words")
    messages = process_group.all_to_all("the vocabulary exchange", [local_message] * world_size)
    word_bytes, word_counts, rare_hashes, rare_counts = map(
        np.concatenate, zip(*messages, strict=True)
    )

    def build_dictionary() -> Dictionary:
        words = decode_keys(word_bytes, len(word_counts))
        word_order = select_frequent(word_counts, min_count, "words")
        return Dictionary(map(words.__getitem__, word_order.tolist()), word_counts[word_order])

    dictionary = process_group.run_with_heartbeat(build_dictionary)
    rare_word_count = sum(shard_sizes) - len(dictionary)
    return _GlobalVocabulary(dictionary, rare_word_count, RareCounts(rare_hashes, rare_counts))
