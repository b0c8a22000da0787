"""Phrase keys, and replacement of known phrases in a token list.

A phrase consists of two words and any connector words, such as "of", between them.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import cast

from kinvec.text.characters import HAN_CHARACTER

CONNECTOR_WORDS = frozenset(["of", "the", "de", "la", "van", "von"])

# A leaf holds the slice of already emitted tokens to replace, and their replacement.
type _TrieLeaf[Key] = tuple[slice, list[Key]]
type _TrieNode[Key] = dict[str, _TrieNode[Key] | _TrieLeaf[Key]]


def join_phrase(words: Sequence[str]) -> str:
    """Join `words` with underscores, as in `new_york`, but with none between Han characters."""
    key_parts = list(words[:1])
    for previous_word, word in pairwise(words):
        is_han_boundary = HAN_CHARACTER.match(previous_word[-1]) and HAN_CHARACTER.match(word)
        key_parts.append(word if is_han_boundary else f"_{word}")
    return "".join(key_parts)


class PhraseJoiner[Key]:
    """Replaces each phrase with its key. Overlapping matches are resolved leftmost first."""

    def __init__(self, keys_by_phrase: Mapping[tuple[str, ...], Key]) -> None:
        self._trie_root: _TrieNode[Key] = {}
        for phrase, key in keys_by_phrase.items():
            trie_node = self._trie_root
            for word in phrase[:-1]:
                # A phrase never ends in a connector word, so this node is not a leaf.
                trie_node = cast("_TrieNode[Key]", trie_node.setdefault(word, {}))
            trie_node[phrase[-1]] = slice(1 - len(phrase), None), [key]

    def join_phrases(self, tokens: Iterable[str]) -> list[str | Key]:
        """Return `tokens` as a new list in which each phrase is a single token."""
        output_tokens: list[str | Key] = []
        empty_node: _TrieNode[Key] = {}
        get_root_child = cast("dict[str, _TrieNode[Key]]", self._trie_root).get
        trie_node = empty_node
        for token in tokens:
            if token not in trie_node:
                output_tokens.append(token)
                trie_node = get_root_child(token, empty_node)
            elif isinstance(child_node := trie_node[token], dict):
                output_tokens.append(token)
                trie_node = child_node
            else:
                output_tokens[child_node[0]] = child_node[1]
                trie_node = empty_node
        return output_tokens
