"""Timestamps with time zone names."""

import pytest

from kinvec.errors import InputError
from tests.support.interaction_logs import read_dataset


def read_times(*cell_values):
    columns = {
        "user": [1] * len(cell_values),
        "item": list("abc")[: len(cell_values)],
        "seen": cell_values,
    }
    return read_dataset(columns).interactions


@pytest.mark.parametrize(
    ("later_time", "earlier_time", "seconds"),
    [
        ("2024-03-05 08:00 PST", "2024-03-05 10:00 EST", 3600),
        ("2024-11-03 01:10 EST", "2024-11-03 01:30 EDT", 2400),
        ("2024-03-05 09:00 UTC", "2024-03-05 17:00 JST", 3600),
        ("2024-03-05 09:00 CST", "2024-03-05 08:00 CST", 3600),
        ("2024-03-05 09:00:00 -0600 CST", "2024-03-05 22:00:00 +0800 CST", 3600),
        ("2024-03-05T09:00+01:00[Europe/Paris]", "2024-03-05T12:30+05:30[Asia/Kolkata]", 3600),
        (
            "Tue Mar 05 2024 09:00:00 GMT+0000 (Coordinated Universal Time)",
            "Tue Mar 05 2024 16:00:00 GMT+0800 (China Standard Time)",
            3600,
        ),
    ],
)
def test_events_are_ordered_by_their_utc_offsets(later_time, earlier_time, seconds):
    interaction_log = read_times(later_time, earlier_time)
    assert [interaction_log.items.get_key(row) for row in interaction_log.item_rows] == ["b", "a"]
    assert interaction_log.times[1] - interaction_log.times[0] == seconds


def test_ambiguous_abbreviation_among_several_zones_is_rejected():
    with pytest.raises(InputError, match="CST is ambiguous: it may be China or US Central"):
        read_times("2024-03-05 10:00 CST", "2024-03-05 08:00 JST")
