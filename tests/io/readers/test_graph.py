"""The edge direction is inferred from the column names."""

import pytest

import kinvec
from tests.support.interaction_logs import read_edge_weights


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("follower,followee", ["ab"]),
        ("Followee ID,Follower ID", ["ba"]),
        ("followed_user_id,follower_user_id", ["ba"]),
        ("following_user_id,followed_user_id", ["ab"]),
        ("user_id,following_id", ["ab"]),
        ("user_id,follower_id", ["ba"]),
        ("user,follows", ["ab"]),
        ("user,followed_by", ["ba"]),
        ("cited,citing", ["ba"]),
        ("被关注者,关注者", ["ba"]),
        ("用户ID,粉丝ID", ["ba"]),
        ("source,target", ["ab", "ba"]),
        ("userID,friendID", ["ab", "ba"]),
    ],
)
def test_column_names_determine_the_edge_direction(write_file, header, expected):
    edge_weights, read_stats = read_edge_weights(write_file(f"{header}\na,b\n"), directed=None)
    assert sorted(edge_weights) == expected
    assert read_stats["directed"] == (len(expected) == 1)


def test_follower_can_be_recommended_by_default(run_cli, write_file, tmp_path):
    path = write_file("follower\tfollowee\nann\tbo\nbo\tcy\ncy\tann\n", "follows.tsv")
    assert "(directed;" in run_cli("train", "graph", path, "-o", tmp_path / "m").stderr
    assert kinvec.load(tmp_path / "m").recommend("bo").keys == ["ann"]
    result = run_cli("train", "graph", path, "--no-directed", "-o", tmp_path / "m")
    assert "(undirected)" in result.stderr
