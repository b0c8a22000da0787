"""Synthetic interactions with a known best method."""

import numpy as np
import pytest


@pytest.fixture(scope="module")
def sequential_events():
    """Return sequences in which item i precedes item i + 1, so only order predicts the target."""
    first_items = np.random.default_rng(0).integers(100, size=600)
    steps = np.arange(8)
    items = (first_items[:, None] + steps) % 100
    return {"user": np.arange(600).repeat(8), "item": items.ravel(), "time": np.tile(steps, 600)}


@pytest.fixture(scope="module")
def repeat_purchase_events():
    """Return baskets that each hold the user's two repeat items and one random item."""
    rng = np.random.default_rng(0)
    return [
        {"user": user, "item": item, "time": time}
        for user in range(150)
        for repeat_items in [rng.choice(90, 2, replace=False)]
        for time in range(6)
        for item in (*repeat_items, rng.integers(90))
    ]
