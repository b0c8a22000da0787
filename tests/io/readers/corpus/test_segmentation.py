"""Tokenization with `kinvec.segment`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinvec
from kinvec.text.normalize import normalize_text


def segment_text(text, **options):
    return [word for line in kinvec.segment([text], **options) for word in line]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, World!", "hello world"),
        (
            "Don’t 'quote' snake_case __init__ 3.14 end.Next",
            "don't quote snake_case init 3.14 end next",
        ),
        ("我在café喝咖啡", "我 在 café 喝咖啡"),
        ("猫，书。", "猫 书"),
        ("ＩＰｈｏｎｅ１５手机", "iphone15 手机"),
        ("cafe\u0301 ﬁne soft\xadware Apple™", "café fine software apple"),
        ("ΟΔΟΣ Привет हिन्दी", "οδος привет हिन्दी"),
        ("\x1b[1;32mThey\x1b[0m\x1b[K ran", "they ran"),
        ("a\x1eb\x1fc\0d 😀", "a b c d"),
    ],
)
def test_text_is_normalized_and_tokenized(text, expected):
    assert segment_text(text) == expected.split()


def test_user_words_are_not_split(write_file):
    dictionary_path = write_file(
        "A/B测试 10 n\n马克·吐温\nNew York\n云原生化 nz\nC++\n".encode("gb18030")
    )
    text = "做a/b测试，马克·吐温在New York用C++搞云原生化, new yorker"
    tokens = segment_text(text, user_dict=dictionary_path)
    assert {"a/b测试", "马克·吐温", "new york", "云原生化", "c++", "yorker"} <= set(tokens)
    assert tokens.count("new york") == 1
    assert "云原生化" not in segment_text(text)


def test_stopwords_and_empty_lines_are_removed():
    lines = kinvec.segment(["The cat\n\nthe\n我的书"], stopwords=["THE", "的"])
    assert list(lines) == [["cat"], ["我", "书"]]


@given(st.text(max_size=40))
def test_every_token_is_normalized_and_has_no_whitespace(text):
    for word in segment_text(text):
        assert normalize_text(word) == word
        assert word.split() == [word]


def test_long_line_without_punctuation_retains_every_character():
    text = "孙悟空打妖怪" * 100_000
    assert "".join(segment_text(text)) == text


@given(st.lists(st.sampled_from(["a/b", "猫·狗", "é/ß", "𠀀-𠀀", "c++", "书", "ü"]), max_size=12))
def test_user_words_match_characters_of_any_utf8_length(user_words):
    assert segment_text(" ".join(user_words), user_dict=user_words) == user_words
