"""Reading of item labels."""

import pytest

from kinvec.errors import InputError
from tests.support.interaction_logs import (
    read_dataset,
)


def test_item_gets_its_most_frequent_label(write_file):
    path = write_file("user,item,title\n1,a,Mug\n2,a,damaged\n3,a,Mug\n4,a,\n1,b,\n")
    assert read_dataset(path).labels == ["Mug", None]


def test_labels_are_joined_from_a_separate_table(write_file):
    log_path = write_file("user,movieId\n1,7.0\n2,7.0\n1,8\n", "log.csv")
    label_path = write_file("title,year,MOVIE ID\nUp,2009,7\nHer,2013,8\n")
    assert read_dataset(log_path, labels=label_path).labels == ["Up", "Her"]
    assert read_dataset(log_path, labels=label_path, label="year").labels == ["2009", "2013"]
    with pytest.raises(InputError, match="No item has a label"):
        read_dataset(log_path, labels={"x": "Up"})


@pytest.mark.parametrize(
    "content",
    [
        '{"7": "Up", "8": "Her"}',
        '{"7": {"year": 2009, "title": "Up"}, "8": {"year": 2013, "title": "Her"}}',
        ",7.0,Up,\n,8.0,Her,\n",
    ],
)
def test_labels_are_read_from_json_and_headerless_csv(write_file, content):
    assert read_dataset([(1, 7), (1, 8)], labels=write_file(content)).labels == ["Up", "Her"]


def test_customer_name_column_is_not_used_as_item_labels(write_file):
    customer_names = ["Ann", "Bo", "Cy"]
    lines = [f"{user},{name},{item}" for user, name in enumerate(customer_names) for item in "ab"]
    path = write_file("\n".join(["customer_id,name,product", *lines]))
    assert read_dataset(path).labels == [None, None]
