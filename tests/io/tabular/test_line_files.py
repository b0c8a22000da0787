"""Reading of files with one entry per line."""

from kinvec.io.readers.corpus.word_lists import read_stopwords, read_user_words
from kinvec.io.readers.word_benchmarks import read_word_pairs
from tests.support.interaction_logs import get_baskets_by_user, read_dataset


def test_empty_file_logs_a_warning(write_file, info_log):
    assert read_stopwords(write_file("\r\n", "stop.txt")) == set()
    assert "stop.txt is empty" in info_log.text


def test_every_line_reader_accepts_a_workbook(write_workbook):
    user_words = [("云计算", 5), ("iphone", 2)]
    assert read_user_words(write_workbook(user_words)) == user_words
    assert read_stopwords(write_workbook([("the",), ("of",)])) == {"the", "of"}
    word_pairs = [("ice cream", "tea", 2.5)]
    assert read_word_pairs(write_workbook(word_pairs)) == word_pairs
    dataset = read_dataset(write_workbook([("a", "b c")]), sequences=True)
    assert get_baskets_by_user(dataset) == {"1": [["a"], ["b c"]]}
