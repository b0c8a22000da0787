"""Tokenization and role scoring of column names."""

import pytest

from kinvec.io.readers.schema.names import is_known_column_name, parse_column_name


@pytest.mark.parametrize(
    "name",
    ["lineitem_sku", "LineItemSKU", "LINEITEMSKU", "Line item: SKU", "ｌｉｎｅｉｔｅｍ ｓｋｕ"],
)
def test_words_do_not_depend_on_the_spelling(name):
    assert [word.text for word in parse_column_name(name).words] == ["line", "item", "sku"]


def test_clearer_names_score_higher():
    names = "product_id", "product", "variant_id", "product_name", "product_url"
    scores = [parse_column_name(name).score_entity("item") for name in names]
    assert scores == sorted(set(scores), reverse=True)


@pytest.mark.parametrize(
    "name", ["product_price", "item_category_id", "Tracking Number", "postcode", "商品类目ID"]
)
def test_attribute_does_not_name_the_item(name):
    assert parse_column_name(name).score_entity("item") == 0


@pytest.mark.parametrize(
    "cell", ["user_7", "item42", "view_item", "page", "a@mail.id", "Big Movie"]
)
def test_data_value_is_not_a_column_name(cell):
    assert not is_known_column_name(cell)
