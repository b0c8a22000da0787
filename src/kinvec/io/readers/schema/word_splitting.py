"""Splitting of column and event names, such as `ITEMID` and `下单时间`, into words."""

import re
import unicodedata
from collections.abc import Collection

_TOKEN_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
_TRADITIONAL_TO_SIMPLIFIED = str.maketrans(
    "瀏覽點擊訪問購車願單讚贊歡興薦買訂關註閱觀敗絕駁時過閉異錯誤無棄刪銷廢貨換現評討厭舉報訴負饋沒後"
    "戶會員顧號編碼產間數稱標題類為發帳賬電書價額態狀絲",
    "浏览点击访问购车愿单赞赞欢兴荐买订关注阅观败绝驳时过闭异错误无弃删销废货换现评讨厌举报诉负馈没后"
    "户会员顾号编码产间数称标题类为发账账电书价额态状丝",
)
_MAX_NAME_LENGTH = 100
_MAX_WORD_LENGTH = 14
_MIN_UNKNOWN_PART_LENGTH = 3
_INFLECTIONS = ("ing", "ion", "ions", "ment", "ers", "able", "ive")  # `tracking` has no `track`


def split_words(name: str, vocabulary: Collection[str], anchors: Collection[str] = ()) -> list[str]:
    """Return the lowercase words of `name`, without digits.

    It is split at punctuation and case changes, and a compound into words of `vocabulary`. A
    compound may also have one unknown part, if its other words are among `anchors`.
    """
    normalized_name = unicodedata.normalize("NFKC", name[:_MAX_NAME_LENGTH])
    words: list[str] = []
    for token in _TOKEN_PATTERN.findall(
        re.sub("['’]", "", normalized_name.translate(_TRADITIONAL_TO_SIMPLIFIED))
    ):
        if token.isascii():
            words += _split_compound(token.lower(), vocabulary, anchors)
        else:
            words += _split_by_longest_match(token, vocabulary)
    return words


def _split_compound(token: str, vocabulary: Collection[str], anchors: Collection[str]) -> list[str]:
    """Return the split of `token` with the fewest words, or else the fewest unknown letters."""
    if token in vocabulary:
        return [token]
    if words := _split_prefixes(token, vocabulary).get(len(token)):
        return words
    prefix_splits = _split_prefixes(token, anchors)
    suffix_splits = {
        start: words
        for start in range(len(token) + 1)
        if (words := _split_prefixes(token[start:], anchors).get(len(token) - start)) is not None
    }
    start, end = min(
        (
            (i, j)
            for i in prefix_splits
            for j in suffix_splits
            if j - i >= _MIN_UNKNOWN_PART_LENGTH and token[i:j] not in _INFLECTIONS
        ),
        key=lambda span: span[1] - span[0],
        default=(0, len(token)),
    )
    return [*prefix_splits[start], token[start:end], *suffix_splits[end]]


def _split_prefixes(token: str, vocabulary: Collection[str]) -> dict[int, list[str]]:
    """Return the fewest words of `vocabulary` that form a prefix of `token`, by prefix length."""
    splits_by_end: dict[int, list[str]] = {0: []}
    for start in range(len(token)):
        if start not in splits_by_end:
            continue
        for end in range(start + 1, min(start + _MAX_WORD_LENGTH, len(token)) + 1):
            if token[start:end] in vocabulary:
                words = [*splits_by_end[start], token[start:end]]
                splits_by_end[end] = min(splits_by_end.get(end, words), words, key=len)
    return splits_by_end


def _split_by_longest_match(token: str, vocabulary: Collection[str]) -> list[str]:
    """Split Chinese text. A character that starts no word of `vocabulary` is a word by itself."""
    words = []
    while token:
        word_lengths = range(min(len(token), _MAX_WORD_LENGTH), 1, -1)
        words.append(
            next(
                (
                    token[:word_length]
                    for word_length in word_lengths
                    if token[:word_length] in vocabulary
                ),
                token[0],
            )
        )
        token = token[len(words[-1]) :]
    return words
