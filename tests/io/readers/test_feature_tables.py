"""Reading of feature tables and side features."""

import json

import numpy as np
import pytest

from kinvec import Features
from kinvec.errors import InputError
from kinvec.io.readers.feature_tables import read_side_features


@pytest.mark.parametrize(
    ("content", "expected_heights"),
    [
        ("height,town\n5,a\n,\n7,b\n,\n,\n", [5, np.nan, 7]),
        ("height,town\r\r\n5,a\r\r\n\r\n7,b\r\r\n", [5, 7]),
        ("Survey,\n,\nheight,town\n,\n7,b\n8,b\n9,b\n", [np.nan, 7, 8, 9]),
        ("height\n5\n\n7\n\n", [5, np.nan, 7]),
        ("height\r\r\n5\r\r\n7\r\r\n", [5, 7]),
        (",height\n31,5\n4,7\n", [5, 7]),
        ("Unnamed: 0,height\n0,5\n1,7\n", [5, 7]),
    ],
)
def test_encoded_rows_are_aligned_with_the_file_rows(write_file, content, expected_heights):
    path = write_file(content)
    np.testing.assert_array_equal(Features.fit(path).transform(path)[:, 0], expected_heights)


def test_transform_accepts_an_empty_last_column(write_file):
    features = Features.fit(write_file("5,a\n7,b\n"))
    assert features.transform(write_file("6,\n")).tolist() == [[6, 0, 0]]


def test_pandas_index_is_a_feature_only_if_requested():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"who": ["a", "b"], "height": [5, 7]}).set_index("who")
    assert Features.fit(frame).names() == Features.fit(frame, drop="who").names() == ["height"]
    features = Features.fit(frame, categorical="who")
    assert features.transform(frame).tolist() == [[1, 0, 5], [0, 1, 7]]
    assert read_side_features(frame, "user", None, None).ids == ["a", "b"]


def test_text_in_a_numeric_column_causes_an_error_or_a_warning(info_log):
    with pytest.raises(InputError, match="line 31: 'tow'"):
        Features.fit({"rooms": [*"123" * 10, "tow"]})
    assert Features.fit({"rooms": [*"123" * 10, "more", "more"]})["rooms"].encoding == "one-hot"
    assert "categorical, because it contains 'more'" in info_log.text


def test_side_features_are_read_from_json_and_padded_csv(write_file):
    json_text = json.dumps({"rows": [{"id": 7, "hue": "red"}, {"id": 8, "hue": "tan"}]})
    for path in (write_file(json_text, "a.json"), write_file(",hue,\n7,red,\n8,tan,\n")):
        features = read_side_features(path, "item", None, None)
        assert (features.ids, features.table.feature_names) == (["7", "8"], ["hue"])
