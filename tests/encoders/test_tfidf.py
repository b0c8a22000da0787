"""The pure-Python and the vectorized term extraction agree."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec.data.dictionary import Dictionary
from kinvec.encoders import tfidf

WORDS = ["red", "Tent", "the", "帐篷", "红色的", "猫", "A/B测试", "12.5", ",", "\n", ""]
TEXT_LIST_STRATEGY = st.lists(
    st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join), min_size=1, max_size=4
)


@given(TEXT_LIST_STRATEGY, st.integers(1, 4), st.booleans(), st.sampled_from(["log", "raw"]))
def test_the_short_text_path_matches_the_vectorized_path(texts, ngrams, characters, tf):
    spec = {"stopwords": ["the", "的"], "user_words": [["A/B测试", None]], "tf": tf}
    spec |= {"ngrams": ngrams, "characters": characters}
    training_columns = [([*texts[:2], "red tent 帐篷"], 1)]
    terms = tfidf.TfidfVectorizer(spec, {}).count_terms(training_columns).terms
    vectorizer = tfidf.TfidfVectorizer(spec, Dictionary(terms).to_arrays("terms."))
    with mock.patch.object(tfidf, "_MAX_PYTHON_CHARACTERS", 0):
        expected = vectorizer.vectorize_texts([(texts, 1)]).toarray()
    actual = vectorizer.vectorize_texts([(texts, 1)]).toarray()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
