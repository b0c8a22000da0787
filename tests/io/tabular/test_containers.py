"""Sparse matrices, graphs and iterators of frames, in memory and as files."""

import io

import numpy as np
import polars as pl
import pytest
import scipy.io
import scipy.sparse

import kinvec
from kinvec.errors import InputError
from tests.support.interaction_logs import (
    EVENTS,
    EXPECTED_BASKETS,
    HEADER,
    get_baskets_by_user,
    read_dataset,
    read_edge_weights,
)

PLAY_COUNTS = np.array([[1, 2, 0, 0], [0, 0, 0, 0], [5, 0, 0, 3]])
BASKETS = [["tea", "mug", "pot"], ["mug", "tea"], ["pot"], ["tea", "pot", "mug"]]
EXPECTED_SEQUENCES = {
    str(index): [[item] for item in items] for index, items in enumerate(BASKETS, 1)
}
MATRIX_MARKET_HEADER = "%%MatrixMarket matrix coordinate real general\n"


def get_event_weights(dataset):
    interaction_log = dataset.interactions
    events = zip(
        interaction_log.sequence_ids,
        interaction_log.item_rows,
        interaction_log.weights,
        strict=True,
    )
    return {
        (interaction_log.users.get_key(user), interaction_log.items.get_key(item)): weight
        for user, item, weight in events
    }


@pytest.mark.parametrize(
    "class_name", ["csr_array", "csc_matrix", "coo_array", "dok_array", "lil_matrix"]
)
def test_a_sparse_matrix_has_users_in_rows_and_items_in_columns(class_name):
    dataset = read_dataset(getattr(scipy.sparse, class_name)(PLAY_COUNTS))
    expected = {("0", "0"): 1, ("0", "1"): 2, ("2", "0"): 5, ("2", "3"): 3}
    assert get_event_weights(dataset) == expected
    assert not dataset.interactions.has_ratings


def test_a_sparse_matrix_may_hold_ratings_duplicates_and_explicit_zeros():
    matrix = scipy.sparse.coo_array(([2, 3, 0, 4], ([0, 0, 0, 1], [1, 1, 2, 0])))
    dataset = read_dataset(matrix, rating="weight", min_weight=1)
    assert get_event_weights(dataset) == {("0", "1"): 5, ("1", "0"): 4}
    assert dataset.interactions.has_ratings
    assert matrix.nnz == 4


def test_a_model_of_a_matrix_is_queried_and_updated_by_index():
    model = kinvec.train_log(scipy.sparse.csr_array(PLAY_COUNTS), method="itemcf")
    assert model.recommend(0, k=1).keys == ["3"]
    model = kinvec.update(model, scipy.sparse.coo_array(([1, 1], ([7, 7], [0, 9]))))
    assert "9" in model and "7" in model.users


def test_an_adjacency_matrix_is_directed_unless_it_is_symmetric():
    matrix = scipy.sparse.csr_array([[0, 2, 0], [0, 0, 1], [0, 0, 0]])
    assert read_edge_weights(matrix, None)[0] == {"01": 2, "12": 1}
    weights, read_stats = read_edge_weights(matrix + matrix.T, None)
    assert weights == read_edge_weights(matrix, False)[0] == {"01": 2, "10": 2, "12": 1, "21": 1}
    assert not read_stats["directed"]


def test_matrix_market_ids_are_as_written_and_the_size_line_is_not_an_event(tmp_path):
    scipy.io.mmwrite(tmp_path / "plays.mtx", scipy.sparse.coo_array(PLAY_COUNTS), comment="plays")
    expected = {("1", "1"): 1, ("1", "2"): 2, ("3", "1"): 5, ("3", "4"): 3}
    assert get_event_weights(read_dataset(tmp_path / "plays.mtx")) == expected


def test_a_symmetric_matrix_market_pattern_is_an_undirected_graph(write_file):
    content = "%%MatrixMarket matrix coordinate pattern symmetric\r\n3 3 2\r\n2 1\r\n3 2\r\n"
    weights, read_stats = read_edge_weights(write_file(content.encode("utf-8-sig")), None)
    assert weights == {"12": 1, "21": 1, "23": 1, "32": 1}
    assert not read_stats["directed"]


@pytest.mark.parametrize(
    "content",
    [
        MATRIX_MARKET_HEADER + "3 3 2\n1 2 1\n",
        MATRIX_MARKET_HEADER + "3 3 1\n1 9 1\n",
        MATRIX_MARKET_HEADER + "3 3 900000000000\n1 2 1\n",
        "%%MatrixMarket matrix array real general\n900000 900000\n1\n",
    ],
)
def test_a_malformed_matrix_market_file_is_an_error(write_file, content):
    with pytest.raises(InputError, match="not a valid Matrix Market file"):
        read_dataset(write_file(content))


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_a_networkx_edge_list_has_attribute_dicts(write_file, delimiter):
    lines = ["# a comment", "1_2_{} ", "2_3_{}"]
    path = write_file("\n".join(lines).replace("_", delimiter))
    assert read_edge_weights(path, True)[0] == {"12": 1, "23": 1}
    lines += ["3_4_{'color': 'red', 'weight': 0.5}", "4_1_{'weight': np.int64(3), 'n': 2}"]
    path = write_file("\n".join(lines).replace("_", delimiter))
    assert read_edge_weights(path, True)[0] == {"12": 1, "23": 1, "34": 0.5, "41": 3}
    with pytest.raises(InputError, match="line 6: expected two nodes"):
        read_edge_weights(write_file("\n".join([*lines, "5"]).replace("_", delimiter)))


def test_a_networkx_graph_keeps_its_direction_and_weights(tmp_path, info_log):
    networkx = pytest.importorskip("networkx")
    graph = networkx.DiGraph([("a", "b", {"weight": 2.5}), ("b", (0, 1), {})])
    graph.add_node("isolated")
    assert read_edge_weights(graph, None)[0] == {"ab": 2.5, "b(0, 1)": 1}
    assert "omitted: 1" in info_log.text
    assert read_edge_weights(networkx.MultiGraph([(1, 2), (2, 1)]), None)[0] == {"12": 2, "21": 2}
    graph = networkx.karate_club_graph()
    networkx.write_edgelist(graph, tmp_path / "edges.txt")
    assert read_edge_weights(tmp_path / "edges.txt", None) == read_edge_weights(graph, None)
    with pytest.raises(InputError, match="same text"):
        read_edge_weights(networkx.Graph([(1, "1")]))


def test_an_iterator_of_frames_is_one_table():
    frame = pl.DataFrame(EVENTS, HEADER, orient="row")
    batches = [frame.clear(), frame[:1], frame[1:4].select(HEADER[::-1]), frame[4:].lazy()]
    assert get_baskets_by_user(read_dataset(iter(batches))) == EXPECTED_BASKETS
    with pytest.raises(InputError, match="must have the same columns"):
        read_dataset(iter([frame, frame.drop("timestamp")]))


def test_pandas_chunks_agree_on_ids_despite_their_dtypes():
    pandas = pytest.importorskip("pandas")
    csv_text = "user,item\n" + "1,7\n" * 300 + "2,7\n2,\n" + "2,7\n2,A1\n"
    dataset = read_dataset(
        pandas.read_csv(io.StringIO(csv_text), chunksize=2), user="user", item="item"
    )
    assert get_baskets_by_user(dataset).keys() == {"1", "2"}
    assert sorted(dataset.interactions.items) == ["7", "A1"]


@pytest.mark.parametrize("sequences", [None, True])
@pytest.mark.parametrize("columns", [None, ["Item 1", "Item 2", "Item 3"]])
def test_a_nan_padded_frame_has_one_basket_per_row(columns, sequences):
    rows = [items + [np.nan] * (3 - len(items)) for items in BASKETS]
    frame = pytest.importorskip("pandas").DataFrame(rows, columns=columns)
    assert get_baskets_by_user(read_dataset(frame, sequences=sequences)) == EXPECTED_SEQUENCES


def test_padding_does_not_turn_integer_items_into_floats():
    frame = pl.DataFrame({"0": [7, 8, 7], "1": [8.0, np.nan, 9.0], "2": [None, None, 8]})
    assert sorted(read_dataset(frame).interactions.items) == ["7", "8", "9"]


def test_a_column_of_lists_has_one_sequence_per_row():
    dataset = read_dataset(pl.DataFrame({"items": BASKETS}), sequences=True)
    assert get_baskets_by_user(dataset) == EXPECTED_SEQUENCES


@pytest.mark.parametrize("sequences", [None, True])
@pytest.mark.parametrize(
    ("source", "type_name"),
    [
        (7, "int"),
        (None, "NoneType"),
        (object(), "object"),
        (b"user,item", "bytes"),
        ({1, 2}, "set of int"),
        (np.arange(3), "ndarray of int64"),
        ({"user": "ann", "item": "tea"}, "dict"),
    ],
)
def test_an_unsupported_source_is_an_error_that_names_its_type(source, type_name, sequences):
    with pytest.raises(InputError, match=type_name):
        read_dataset(source, sequences=sequences)


@pytest.mark.parametrize("create_source", [list, iter, lambda records: records[0]])
def test_the_keys_of_records_are_never_words(create_source):
    records = [{"title": "green tea", "body": "a pot of green tea"}] * 9
    with pytest.raises(InputError, match=r"fields \['title', 'body'\]\. Select the text field"):
        kinvec.train_text(create_source(records))


def test_the_column_names_of_an_iterator_of_frames_are_never_words():
    with pytest.raises(InputError, match="Pass its text column"):
        kinvec.train_text(iter([pl.DataFrame({"body": ["green tea"]})]))
