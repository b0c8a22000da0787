"""Drop reasons are part of the model file format."""

from kinvec.io.readers.drop_reasons import DropReason, format_drop_counts

STORED_VALUES = {
    "ALREADY_APPLIED": "already applied",
    "BELOW_MIN_WEIGHT": "below --min-weight",
    "DUPLICATE_ID": "repeated id",
    "FAILED_CONDITION": "failed --where",
    "ITEM_BELOW_MIN_COUNT": "item below --min-count",
    "LOW_RATING": "low rating",
    "MISSING_ID": "no id",
    "MISSING_ITEM": "no item",
    "MISSING_NODE": "no node",
    "MISSING_RATING": "no rating",
    "MISSING_TIME": "no time",
    "MISSING_USER": "no user",
    "MISSING_WEIGHT": "no weight",
    "NEGATIVE_QUANTITY": "returned (negative weight)",
    "NEW_ITEM_BELOW_MIN_COUNT": "new item below --min-count",
    "NONPOSITIVE_EDGE_WEIGHT": "no weight above 0",
    "NONPOSITIVE_RATING": "rating of 0 or less",
    "PLACEHOLDER_USER": "placeholder user",
    "RETURNED_PURCHASE": "purchase that was returned",
    "RETURN_EVENT": "return or cancellation",
    "ROUNDED_ID": "id rounded by a spreadsheet",
    "SELF_LOOP": "self-loop",
    "UNREADABLE_FILE": "unreadable",
    "ZERO_EVENT_WEIGHT": "event of no weight",
    "ZERO_WEIGHT": "zero weight",
}


def test_stored_values_are_stable():
    assert {name: DropReason[name].value for name in STORED_VALUES} == STORED_VALUES


def test_drop_counts_name_python_parameters_and_retain_unknown_reasons():
    drop_counts = {"failed --where": 1200, "no item": 3, "from a later release": 1}
    expected = "failed `where`: 1,200; no item: 3; from a later release: 1"
    assert format_drop_counts(drop_counts) == expected
