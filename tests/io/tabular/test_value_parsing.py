"""Parsing of ids and numbers."""

import numpy as np
import pytest

import kinvec
from kinvec import Features
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from tests.support.interaction_logs import (
    format_csv,
    get_baskets_by_user,
    get_item_weights,
    read_dataset,
)


def test_ids_are_not_converted_to_numbers(write_file):
    dataset = read_dataset(write_file("user,item\n007,9007199254740993\n7,9007199254740992\n8,\n"))
    expected = {"007": [["9007199254740993"]], "7": [["9007199254740992"]]}
    assert get_baskets_by_user(dataset) == expected
    assert dataset.read_stats["rows_dropped"] == {DropReason.MISSING_ITEM: 1}


@pytest.mark.parametrize("item", ["007", "+7", "1e2", "-0", "7.0", "4294967296", "9" * 30])
def test_noncanonical_id_after_many_integers_stays_distinct(write_file, item):
    items = [*map(str, range(150)), item]
    path = write_file(format_csv([("user", "item"), *(("1", item_id) for item_id in items)]))
    assert sorted(read_dataset(path).interactions.items) == sorted(items)


def test_column_of_float_formatted_ids_matches_integer_ids(write_file):
    integer_path = write_file("user,item\n1,a\n2,b\n", "1.csv")
    float_path = write_file("user,item\n1.0,c\n,d\n", "2.csv")
    dataset = read_dataset(integer_path, float_path)
    assert get_baskets_by_user(dataset) == {"1": [["a", "c"]], "2": [["b"]]}
    graph_path = write_file("% made by hand\nid1,id2\n1,2.0\n2,3.0\n3,1.0\n4,\n")
    assert sorted(kinvec.train_graph(graph_path, epochs=1)) == ["1", "2", "3"]


def test_na_is_an_id_among_text_and_missing_among_numbers(write_file):
    dataset = read_dataset(write_file("user,item\n1,NA\nNA,DE\nNULL,FR\n\\N,FR\n"))
    assert get_baskets_by_user(dataset) == {"1": [["NA"]]}
    assert dataset.read_stats["rows_dropped"] == {DropReason.MISSING_USER: 3}


def test_formula_error_is_a_missing_id(write_file):
    dataset = read_dataset(write_file("user,item\nann,tea\n#N/A,tea\nbo,#REF!\n"))
    expected = {DropReason.MISSING_ITEM: 1, DropReason.MISSING_USER: 1}
    assert dataset.read_stats["rows_dropped"] == expected


def test_inexact_float_ids_are_rejected():
    with pytest.raises(InputError, match="too large to be exact"):
        read_dataset({"user": np.array([2.0**60, np.nan]), "item": ["a", "b"]})


def test_rare_rounded_ids_are_dropped_with_a_warning(info_log):
    dataset = read_dataset({"user": range(200), "item": ["9.78E+12", *"a" * 199]})
    assert len(dataset.interactions) == 199
    assert "1 of the 200 item ids" in info_log.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.200.000", "1.200", "3"], [1_200_000, 1200, 3]),
        (["1.200", "950.000"], [1.2, 950]),
        (["1.125", "950"], [1.125, 950]),
        (["1 200,5 €", "12元", "#DIV/0!"], [1200.5, 12]),
    ],
)
def test_numbers_are_parsed_identically_in_logs_and_features(cells, expected):
    dataset = read_dataset({"user": [1] * len(cells), "item": range(len(cells)), "qty": cells})
    assert list(get_item_weights(dataset).values()) == pytest.approx(expected)
    actual = Features.fit({"qty": cells}).transform({"qty": cells})
    assert actual[~np.isnan(actual)].tolist() == expected


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("user,item\n1.23457E+15,a\n1.23457E+15,b\n", "2 of the 2 user ids .* rounded"),
        ("user,item,qty\n1,a,many\n", "line 2, qty: 'many' is not a number"),
        ('user,item,qty\n1,a,"1,234"\n', "thousands or decimals"),
        ("user;item;qty\n1;a;950\n1;b;1.200\n", "line 3, qty: '1.200' .* thousands or decimals"),
    ],
)
def test_invalid_or_ambiguous_value_raises_a_specific_error(write_file, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(write_file(content))
