"""Reading of one item sequence per line."""

import pytest

import kinvec
from kinvec.errors import InputError
from tests.support.interaction_logs import format_csv, get_baskets_by_user, read_dataset


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", "; "])
def test_each_line_is_the_history_of_one_user(write_file, delimiter):
    path = write_file(format_csv([["b", "a", "c"], ["c", "007"]], delimiter))
    expected = {"1": [["b"], ["a"], ["c"]], "2": [["c"], ["007"]]}
    assert get_baskets_by_user(read_dataset(path, sequences=True)) == expected
    assert get_baskets_by_user(read_dataset([["b", "a", "c"], "c 007"], sequences=True)) == expected


def test_delimiter_is_detected_despite_single_item_lines(write_file):
    path = write_file("milk,whole bread\nmilk,butter\ncoffee\neggs\n")
    dataset = read_dataset(path, sequences=True)
    assert get_baskets_by_user(dataset)["1"] == [["milk"], ["whole bread"]]


def test_leading_comments_are_skipped(write_file):
    dataset = read_dataset(write_file("sep=,\n# exported today\n#a,b\n"), sequences=True)
    assert get_baskets_by_user(dataset) == {"1": [["#a"], ["b"]]}


def test_first_field_is_the_user_on_request(write_file):
    dataset = read_dataset(write_file("u7 b a\nu8 c\nu9\nu7 c\n"), sequences=True, user="1")
    assert get_baskets_by_user(dataset) == {"u7": [["b"], ["a"], ["c"]], "u8": [["c"]]}


def test_update_appends_to_the_sequence_of_a_named_user(write_file):
    path = write_file("ann a b\nbo b c d\n", "old.txt")
    model = kinvec.train_log(path, sequences=True, user="1", method="svd", threads=1)
    model = kinvec.update(model, write_file("ann d c\ncy a\n", "new.txt"))
    assert sorted(model.users) == ["ann", "bo", "cy"]
    start = model.arrays["history.offsets"][list(model.users).index("ann")]
    assert [model.keys[row] for row in model.arrays["history.rows"][start:][:4]] == list("abdc")


@pytest.mark.parametrize("options", [{"user": "2"}, {"item": "sku"}, {"time": "none"}])
def test_column_option_that_sequences_cannot_use_is_rejected(write_file, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}=.*cannot be used"):
        read_dataset(write_file("a b c\n"), sequences=True, **options)
