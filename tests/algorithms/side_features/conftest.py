"""Features for `clustered_interactions`, whose user u prefers the items of cluster u % 8."""

import polars as pl
import pytest

import kinvec

CLUSTER_WORDS = ["tea", "coffee", "bread", "cheese", "soap", "paint", "wine", "pasta"]


@pytest.fixture(scope="session")
def item_table():
    """Return a title for each item. Item 25 of each cluster has no events."""
    return pl.DataFrame(
        {"item": f"a{cluster}i{i}", "title": f"Fine {word} no. {cluster * 100 + i}", "price": i}
        for cluster, word in enumerate(CLUSTER_WORDS)
        for i in range(26)
    )


@pytest.fixture(scope="session")
def user_table():
    """Return informative and uninformative user features. Users 400 to 407 have no events."""
    return pl.DataFrame(
        {
            "user": f"u{user}",
            "club": f"Club{user % 8}",
            "age": 20 + user // 8,
            "email": f"{user}@example",
        }
        for user in range(408)
    )


@pytest.fixture(scope="session")
def feature_model(clustered_interactions, item_table, user_table):
    return kinvec.train_log(
        clustered_interactions,
        method="itemcf",
        item_features=item_table,
        user_features=user_table,
        threads=1,
    )
