"""Inference of the columns of an edge list."""

import pytest

from kinvec.errors import InputError
from tests.support.export_layouts import create_export, parse_roles
from tests.support.interaction_logs import read_edge_weights


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("person_a=user,person_b=other_user,since=date", "source=person_a,target=person_b"),
        ("id=row,to_user=user,from_user=other_user", "source=from_user,target=to_user"),
        ("user_id=user,friend_id=other_user,source=device", "source=user_id,target=friend_id"),
        ("caller=user,duration=noise,callee=other_user", "source=caller,target=callee"),
        ("src_name=person,src_id=user,dst_id=other_user", "source=src_id,target=dst_id"),
        ("甲方=user,乙方=other_user,次数=quantity", "source=甲方,target=乙方,weight=次数"),
    ],
)
def test_endpoints_are_inferred_from_names_and_shared_values(layout, expected):
    _, read_stats = read_edge_weights(create_export(layout))
    assert read_stats["columns"] == parse_roles(expected)


def test_unclear_endpoints_raise_an_error_with_the_candidates():
    with pytest.raises(InputError, match=r"`target='b'` .* or `target='c'`"):
        read_edge_weights(create_export("a=user,b=item,c=category"))
