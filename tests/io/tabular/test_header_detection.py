"""Detection of headers and footers."""

import pytest

from kinvec import Features
from kinvec.errors import InputError
from kinvec.io.readers.catalog import read_catalog
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.tabular import decoding, delimited
from tests.support.interaction_logs import (
    format_csv,
    get_baskets_by_user,
    read_dataset,
    read_edge_weights,
)

BIPARTITE_EDGES = [
    (source, target) for source in ("ann", "bo", "cy", "di") for target in ("ed", "flo", "gus")
]


def test_footers_are_removed_only_from_the_last_batch(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH_LENGTH", 1)
    monkeypatch.setattr(decoding, "_BLOCK_SIZE", 16)
    path = write_file("user,item,a\n" + "bo,1,\ntotal,2,\n" * 4 + "cy,3,\n\nTotal,15,\n,,\n")
    dataset = read_dataset(path)
    assert set(get_baskets_by_user(dataset)) == {"bo", "total", "cy"}
    assert dataset.read_stats["rows_read"] == 9


def test_total_row_is_removed_from_catalogs_and_feature_tables(write_file):
    path = write_file("sku,title,price\nA1,Green tea,2\nA2,Total,3\nTotal,,5\n")
    assert read_catalog([path], None, None, None, None).keys == ["A1", "A2"]
    assert len(Features.fit(path).transform(path)) == 2


@pytest.mark.parametrize("marker", ["NA", "\\N", "NULL"])
def test_first_row_with_a_missing_id_is_not_a_header(write_file, marker):
    dataset = read_dataset(write_file(f"{marker},5\n1,5\n2,6\n"))
    assert dataset.read_stats["rows_dropped"] == {DropReason.MISSING_USER: 1}


def test_unrecognized_names_above_text_ids_are_a_header(write_file):
    expected, _ = read_edge_weights(write_file(format_csv(BIPARTITE_EDGES)))
    assert len(expected) == 24
    rows = [("fan", "idol"), *BIPARTITE_EDGES]
    actual, _ = read_edge_weights(write_file(format_csv(rows, line_end=",\n")))
    assert actual == expected
    with pytest.raises(InputError, match="Its columns are: fan, idol"):
        read_dataset(write_file(format_csv(rows)))
    hotel_rows = [
        (name, f"A quiet place by the sea, {i} rooms") for i, name in enumerate("abcdefgh")
    ]
    catalog_path = write_file(format_csv([("hotel", "blurb"), *hotel_rows], "\t"))
    assert read_catalog([catalog_path], None, None, None, None).keys == list("abcdefgh")


def test_first_row_that_resembles_other_rows_is_data_and_is_logged(write_file, info_log):
    path = write_file(format_csv([("hal", "ivy"), *BIPARTITE_EDGES, ("jo", "kim")]))
    edge_weights, _ = read_edge_weights(path)
    assert "halivy" in edge_weights
    assert "'hal, ivy' is read as data" in info_log.text
