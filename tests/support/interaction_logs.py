"""A small reference log, and helpers that read a log or an edge list and summarize the result."""

from datetime import UTC, datetime, timedelta

from kinvec.io.readers.graph import read_graph
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions

HEADER = ("user_id", "item_id", "timestamp")
START_TIME = datetime(2024, 3, 5, 9, 7, tzinfo=UTC)
EVENTS = [
    (str(user), item, START_TIME + timedelta(hours=hours))
    for user, item, hours in [
        (1, "p3", 6000),
        (1, "p1", 0),
        (2, "p2", 5),
        (1, "p2", 300),
        (2, "p1", 1),
        (3, "p3", 700),
        (3, "p1", 700),
    ]
]
EXPECTED_BASKETS = {"1": [["p1"], ["p2"], ["p3"]], "2": [["p1"], ["p2"]], "3": [["p1", "p3"]]}


def create_rows(format_time=lambda time: f"{time:%Y-%m-%d %H:%M:%S}", header=HEADER):
    """Return `EVENTS` as tuples of strings, preceded by `header` unless it is None."""
    rows = [(user, item, str(format_time(time))) for user, item, time in EVENTS]
    return rows if header is None else [header, *rows]


def format_csv(rows, delimiter=",", line_end="\n"):
    """Return `rows` as delimited text, without quoting."""
    return "".join(delimiter.join(row) + line_end for row in rows)


CLEAN_CSV = format_csv(create_rows())


def read_dataset(*sources, **options):
    """Return the `InteractionDataset` of `sources`."""
    return read_interactions(sources, InteractionReadOptions(**options))


def get_baskets_by_user(dataset):
    """Return each user's baskets, oldest first. An anonymous sequence is keyed by its index."""
    interaction_log, baskets_by_user = dataset.interactions, {}
    events = zip(
        interaction_log.sequence_ids.tolist(),
        interaction_log.basket_ids,
        interaction_log.item_rows,
        strict=True,
    )
    for sequence_id, basket_id, item_row in events:
        user = (
            interaction_log.users.get_key(sequence_id)
            if sequence_id < len(interaction_log.users)
            else sequence_id
        )
        basket = baskets_by_user.setdefault(user, {}).setdefault(basket_id, [])
        basket.append(interaction_log.items.get_key(item_row))
    return {user: list(map(sorted, baskets.values())) for user, baskets in baskets_by_user.items()}


def get_item_weights(dataset):
    """Return the weight of each item's last event in `dataset`."""
    interaction_log = dataset.interactions
    return dict(
        zip(
            map(interaction_log.items.get_key, interaction_log.item_rows),
            interaction_log.weights.tolist(),
            strict=True,
        )
    )


def read_edge_weights(path, directed=False):
    """Return the weight of each edge, keyed by its concatenated node ids, and the read stats."""
    columns = dict.fromkeys(["source", "target", "weight"])
    dataset = read_graph([path], columns, directed, None, None)
    graph = dataset.interactions
    edges = zip(graph.sequence_ids, graph.item_rows, graph.weights, strict=True)
    edge_weights = {
        graph.items.get_key(source) + graph.items.get_key(target): weight
        for source, target, weight in edges
    }
    return edge_weights, dataset.read_stats
