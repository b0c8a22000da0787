"""Reading of stop word lists and user dictionaries."""

import json

import pytest

from kinvec.io.readers.corpus.word_lists import read_stopwords, read_user_words


@pytest.mark.parametrize(
    "content",
    [
        "the\nof\n的\n",
        '"the",\r\n"of",\r\n"的",\r\n',
        json.dumps(["the", "of", "的"]),
        "['the', 'of', '的']",
        "# common words\nthe  | an article\nof # not this\n的\n",
    ],
)
def test_stopwords_are_read_from_every_format(write_file, content):
    stopwords = read_stopwords(write_file(content))
    assert {word for word in stopwords if word.isalpha()} == {"the", "of", "的"}


@pytest.mark.parametrize(
    "content",
    [
        "# ours\n云计算 5 n\nweb 2.0\n",
        'sep=,\n"云计算","5","n"\n"web 2.0","",""\n,,\n',
        "云计算\t5.0\t名词\nweb 2.0\tNA\t名词\n",
        "云计算，5\nweb 2.0\n",
    ],
)
def test_user_dictionary_is_read_from_every_format(write_file, content):
    assert read_user_words(write_file(content)) == [("云计算", 5), ("web 2.0", None)]


def test_frequency_and_tag_of_an_entry_are_optional():
    expected_by_entry = {
        "云计算 5": ("云计算", 5),
        "李小福 2 nr": ("李小福", 2),
        "台中": ("台中", None),
        "凱特琳 nz": ("凱特琳", None),
        "new york": ("new york", None),
        "a b,3,n": ("a b", 3),
    }
    assert read_user_words(list(expected_by_entry)) == list(expected_by_entry.values())
