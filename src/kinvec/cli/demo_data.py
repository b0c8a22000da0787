"""A synthetic purchase log for `kinvec demo`, in which each customer prefers one category."""

import random
from collections.abc import Iterator

_PRODUCTS_BY_CATEGORY = (
    "tent, sleeping bag, camping mat, lantern, gas stove, rucksack, compass, water filter",
    "flour, yeast, mixing bowl, loaf tin, whisk, rolling pin, baking paper, oven gloves",
    "bicycle, helmet, bike lock, pump, inner tube, bike lights, chain oil, pannier",
    "seeds, compost, trowel, plant pots, watering can, shears, twine, wheelbarrow",
    "easel, canvas, oil paints, brushes, palette, varnish, sketchbook, charcoal",
    "guitar, strings, tuner, plectrums, capo, music stand, amplifier, songbook",
)
_CUSTOMER_COUNT = 1_500


def generate_purchases() -> Iterator[dict[str, object]]:
    """Yield synthetic rows of customer, day and product, including uniformly random products."""
    rng = random.Random(1)
    categories = [product_names.split(", ") for product_names in _PRODUCTS_BY_CATEGORY]
    for customer_id in range(1, _CUSTOMER_COUNT + 1):
        preferred_products = [product for product in rng.choice(categories) if rng.random() < 0.7]
        day = rng.randrange(300)
        for preferred_product in preferred_products:
            day += rng.choice((0, 3, 20))
            noise_product = rng.choice(rng.choice(categories))
            product = rng.choice([noise_product, *[preferred_product] * 6])
            yield {"customer": customer_id, "day": day, "product": product}
