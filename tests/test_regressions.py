"""Regression tests for common edge cases in embedding and recommender inputs and queries."""

import pickle
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.io.readers.corpus.text_reader import TextReader
from tests.support.interaction_logs import get_baskets_by_user, read_dataset


@contextmanager
def assert_peak_memory_below(max_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def test_a_long_line_is_streamed_in_chunks(write_file):
    path = write_file("alpha beta gamma " * 1_500_000)
    next(TextReader([["warm"]], pretokenized=True).iter_token_streams(1))
    with assert_peak_memory_below(path.stat().st_size / 2):
        chunks = TextReader([path], pretokenized=True).iter_token_streams(1)
        assert sum(chunk.count(b"gamma") for chunk in chunks) == 1_500_000


def test_a_gb18030_header_above_numeric_rows_is_decoded(write_file):
    path = write_file(("用户,商品\n" + "1,2\n" * 70_000).encode("gb18030"))
    assert read_dataset(path).read_stats["columns"] == {"item": "商品", "user": "用户"}


def test_a_diverged_model_is_not_saved(run_cli, topic_sentences, write_file, tmp_path):
    corpus_path = write_file("\n".join(map(" ".join, topic_sentences[:500])))
    output_path = tmp_path / "m.kinvec"
    cli_flags = "--lr", 9, "--sample", 0, "--threads", 1
    result = run_cli("train", "text", corpus_path, "-o", output_path, *cli_flags)
    assert (result.exit_code, output_path.exists()) == (1, False)
    assert "lower --lr" in result.stderr


def test_an_integer_id_matches_its_float_form_unless_both_exist(write_file):
    path = write_file("user,item\n17850.0,a\n17850.0,b\n7,a\n7.0,b\n7.0,c\n")
    model = kinvec.train_log(path, method="itemcf", threads=1)
    assert sorted(model.users) == ["17850.0", "7", "7.0"]
    actual = [sorted(model.recommend(user).keys) for user in (17850, "7", "7.0")]
    assert actual == [["c"], ["b", "c"], ["a"]]


def test_dates_without_zero_padding_are_sorted_chronologically(write_file):
    for dates in (["2024年10月1日", "2024年9月30日"], ["12/1/2010 10:03", "12/1/2010 8:26"]):
        path = write_file(f"user,item,time\n1,b,{dates[0]}\n1,a,{dates[1]}\n")
        assert get_baskets_by_user(read_dataset(path, date_order="mdy")) == {"1": [["a"], ["b"]]}


def test_the_summary_counts_dropped_and_merged_rows(run_cli, write_file, tmp_path):
    path = write_file("user,item,qty\n1,a,1\n1,a,1\n1,b,1\n2,a,1\n2,b,-1\n,a,1\n2,,1\n2,c,0\n")
    result = run_cli("train", "log", path, "-o", tmp_path / "m", "--method", "svd", "--threads", 1)
    for expected in ("no item", "no user", "negative weight", "zero weight", "Merged"):
        assert expected in result.stderr


def test_a_cold_start_history_of_one_item_gets_personalized_hits(clustered_interactions):
    model = kinvec.train_log(clustered_interactions, method="itemcf", threads=1)
    hits = model.recommend(history=["a3i4"], k=3)
    assert ({key[:2] for key in hits.keys}, any(hits.fallback)) == ({"a3"}, False)


@pytest.mark.slow
def test_a_selective_filter_has_full_recall_with_an_index():
    exact_model = kinvec.Model(range(4000), np.random.default_rng(0).normal(size=(4000, 8)))
    query_keys, allowed_keys = range(1, 100), range(0, 4000, 100)
    actual = kinvec.index(exact_model, 0.8).similar_many(query_keys, allow=allowed_keys)
    expected = exact_model.similar_many(query_keys, allow=allowed_keys)
    assert [hits.keys for hits in actual] == [hits.keys for hits in expected]


def test_all_pairs_neighbors_allocate_no_quadratic_matrix():
    document_count = 12_000
    document_texts = [f"w{i % 997} v{i % 101}" for i in range(document_count)]
    model = kinvec.train_catalog({"id": range(document_count), "text": document_texts}, threads=1)
    model.similar_many(model.keys[:1000], k=1)
    with assert_peak_memory_below(document_count**2):
        assert all(map(len, model.similar_many(model, k=1)))


def test_an_oversized_row_count_in_a_header_is_rejected_before_allocation(write_file):
    path = write_file("9000000000000 300\na 1 2\n")
    kinvec.load(write_file("a 1 2\n", "valid.txt"))
    with assert_peak_memory_below(1 << 23), pytest.raises(InputError, match="declares"):
        kinvec.load(path)


def test_a_pickle_is_never_executed(write_file, tmp_path):
    class MarkerFileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    with pytest.raises(InputError, match="pickle"):
        kinvec.load(write_file(pickle.dumps(MarkerFileCreator())))
    assert not (tmp_path / "executed").exists()
