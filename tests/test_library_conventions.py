"""Conventions of fastText and scikit-learn that kinvec must share."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.text.subwords import SubwordHasher
from tests.algorithms.word2vec.test_subwords_and_phrases import INPUT_MATRIX, encode_fasttext_file


@pytest.mark.parametrize("limit", [1, None])
def test_the_fasttext_end_of_sentence_token_has_no_ngrams(write_file, limit):
    model = kinvec.load(
        write_file(encode_fasttext_file(["</s>", "the", "<s>"], INPUT_MATRIX)), limit=limit
    )
    np.testing.assert_allclose(model["</s>"], INPUT_MATRIX[0], atol=1e-6)


def test_the_end_of_sentence_token_does_not_change_other_words_ngrams():
    hasher = SubwordHasher(1, 3, 1009)
    offsets, buckets = hasher.compute_buckets(["</s>", "猫", "</s>", "<s>", "</s>"])
    expected_offsets, expected_buckets = hasher.compute_buckets(["猫", "<s>"])
    assert offsets.tolist() == expected_offsets.repeat(2).tolist()
    assert buckets.tolist() == expected_buckets.tolist()


TABLE = pl.DataFrame({"age": [20, 30], "height": [1.5, 1.8], "floor": [1, 2]})


@pytest.mark.parametrize("create_mask", [list, np.array, pl.Series])
def test_a_boolean_mask_selects_columns(create_mask):
    encoder = kinvec.FeatureEncoder(
        categorical=create_mask([False, False, True]), drop=create_mask([True, False, False])
    )
    assert encoder.fit(TABLE).get_feature_names_out().tolist() == ["height", "floor=1", "floor=2"]


@pytest.mark.parametrize("selector", [True, [True, False], [True, 0, "age"]])
def test_a_malformed_boolean_mask_is_an_error(selector):
    with pytest.raises(ValueError, match="each of the 3 columns"):
        kinvec.FeatureEncoder(drop=selector).fit(TABLE)
