"""Inference of the id, text and label columns of catalogs and label tables."""

import itertools

import pytest

from kinvec.errors import InputError
from kinvec.io.readers.catalog import read_catalog
from kinvec.io.readers.labels import read_labels
from tests.support.export_layouts import create_export, create_fields, format_export

ITEMS = create_fields().unique("item", keep="first", maintain_order=True)


def infer_catalog_roles(source):
    roles = read_catalog([source], None, None, None, None).column_roles
    return roles["id"], *roles["text"], roles["label"]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("sku=sku,description=body,image_url=url", ("sku", "description", None)),
        ("Brand=brand,Handle=handle,Body=body", ("Handle", "Body", None)),
        ("Handle=handle,Title=title,Body=body,Variant SKU=sku", ("Handle", "Body", "Title")),
        ("show_id=sku,title=title,added=released,plot=body", ("show_id", "plot", "title")),
        ("category_id=category,name=title,about=body", ("name", "about", None)),
        ("price=price,headline=title,summary=body", ("headline", "summary", None)),
        ("品牌=brand,商品编码=sku,商品名称=title,卖点=body", ("商品编码", "卖点", "商品名称")),
    ],
)
def test_catalog_roles_do_not_depend_on_the_column_order(layout, expected):
    for entries in list(itertools.permutations(layout.split(",")))[::5]:
        assert infer_catalog_roles(create_export(",".join(entries), ITEMS)) == expected


@pytest.mark.parametrize("field", ["sku", "item", "url"])
def test_unique_first_column_is_the_id_unless_another_is_named_so(field):
    frame = create_export(f"doi={field},title=title,abstract=body", ITEMS)
    assert infer_catalog_roles(frame) == ("doi", "abstract", "title")


def test_header_of_a_small_catalog_is_recognized(write_file):
    path = write_file(format_export("Brand=brand,Handle=handle,Body=body", ITEMS[:4]))
    assert infer_catalog_roles(path) == ("Handle", "Body", None)


def test_id_of_a_catalog_without_a_header_is_unique(write_file):
    path = write_file(format_export("brand,sku,body,url", ITEMS))
    assert infer_catalog_roles(path) == ("2", "3", None)


@pytest.mark.parametrize(
    ("layout", "expected_message"),
    [
        ("sku=sku,image=url", "pass it as `text`"),
        ("brand=brand,description=body", "pass `id`"),
        ("Marke=brand,Modell=sku,Kurz=handle,Text=body", "`id='Modell'`.* or `id='Kurz'`"),
    ],
)
def test_catalog_without_a_clear_id_or_text_is_rejected(layout, expected_message):
    with pytest.raises(InputError, match=expected_message):
        infer_catalog_roles(create_export(layout, ITEMS))


@pytest.mark.parametrize(
    "layout",
    [
        "id=item,url=url,name=title",
        "item,url,title",
        "year=category,film=item,caption=title",
        "brand_name=brand,product_name=title,sku=item",
        "category=brand,code=item,nom=title",
        "id=row,item_id=item,title=title",
        "title=title,tconst=item",
    ],
)
def test_columns_of_a_label_table_are_inferred(write_file, layout):
    labels = read_labels(write_file(format_export(layout, ITEMS)), "item_id", None, None)
    assert labels == {str(item): title for item, title in ITEMS["item", "title"].rows()}
