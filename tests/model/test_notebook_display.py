"""The HTML representation of models and hits in Jupyter."""

from html.parser import HTMLParser

import numpy as np

import kinvec
from tests.support.markup_keys import MARKUP_KEYS


class ParsedHtmlRepr(HTMLParser):
    def __init__(self, displayed_object):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(displayed_object._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        assert "$" not in data or data == "$"  # MathJax would typeset a pair in one text node
        self.text += data


def test_html_repr_escapes_keys_of_models_and_hits():
    vectors = np.random.default_rng(0).normal(size=(len(MARKUP_KEYS), 5))
    model = kinvec.Model(MARKUP_KEYS, vectors)
    hits = model.similar(MARKUP_KEYS[-1])
    for parsed_html in map(ParsedHtmlRepr, (model, hits)):
        assert parsed_html.tags <= {"div", "b", "span", "table", "thead", "tbody", "tr", "th", "td"}
        assert all(key in parsed_html.text for key in MARKUP_KEYS[:8])
    assert "9 keys, 5 dimensions" in ParsedHtmlRepr(model).text
    assert f"{hits.keys[0]}{hits.scores[0]:.4f}" in ParsedHtmlRepr(hits).text
    empty_hits = model.similar_many(["<b>"])[0]
    assert ParsedHtmlRepr(empty_hits).text == "No hits.Ignored unknown keys: <b>"
    annotated_hits = kinvec.Hits(["a"], [2.0], [], ["Apple"], [True], [["b", "c"]], [1200])
    assert ParsedHtmlRepr(annotated_hits).text.endswith("aApple2.00001,200b, cpopular")
