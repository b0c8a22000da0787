"""Inference of a log's column roles."""

import random
import shlex
from pathlib import Path

import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions
from tests.support.export_layouts import create_export, create_fields, format_export, parse_roles
from tests.support.interaction_logs import (
    CLEAN_CSV,
    get_baskets_by_user,
    get_item_weights,
    read_dataset,
)

_LAYOUT_FILE_LINES = (
    Path(__file__).with_name("export_layouts.txt").read_text("utf-8").splitlines()[1:]
)
LAYOUTS = dict(zip(_LAYOUT_FILE_LINES[::2], map(str.strip, _LAYOUT_FILE_LINES[1::2]), strict=True))
NAMED_LAYOUTS = [layout for layout in LAYOUTS if "=" in layout]
IRRELEVANT_COLUMNS = [
    "Tracking Number=empty",
    "Shipping City=city",
    "unit_cost=price",
    "is_gift=binary",
    "batch=noise",
    "Customer Age=age",
    "image_url=url",
    "Notes=comment",
    "browser=device",
    "product_category_id=category",
    "signup_date=signup",
    "release_date=released",
    "exported_at=exported",
    "备注=empty",
]
SESSION_LOG = (
    "session_id;item_id;timeframe;eventdate\n"
    "1;a;526309;2016-05-09\n1;b;1031018;2016-05-09\n1;c;243569;2016-05-09\n"
)


def summarize_dataset(dataset):
    """Return the ids, event arrays, timestamps and labels of `dataset`."""
    interaction_log = dataset.interactions
    arrays = (
        interaction_log.sequence_ids,
        interaction_log.item_rows,
        interaction_log.weights,
        interaction_log.basket_ids,
        interaction_log.session_ids,
    )
    times = None if interaction_log.times is None else interaction_log.times.tolist()
    return (
        list(interaction_log.users),
        list(interaction_log.items),
        [a.tolist() for a in arrays],
        times,
        dataset.labels,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_roles_of_an_export_are_inferred(write_file, layout):
    dataset = read_dataset(write_file(format_export(layout)))
    assert dataset.read_stats["columns"] == parse_roles(LAYOUTS[layout])


@pytest.mark.parametrize("seed", range(len(NAMED_LAYOUTS)))
def test_column_order_header_case_and_irrelevant_columns_do_not_matter(seed):
    rng, layout = random.Random(seed), NAMED_LAYOUTS[seed]
    expected = read_dataset(create_export(layout))
    layout_entries = layout.split(",")
    layout_entries += [
        entry for entry in rng.sample(IRRELEVANT_COLUMNS, 4) if entry not in layout_entries
    ]
    rng.shuffle(layout_entries)
    export_frame = create_export(",".join(layout_entries)).rename(
        rng.choice([str.lower, str.upper, str.title])
    )
    assert summarize_dataset(read_dataset(export_frame)) == summarize_dataset(expected)


@pytest.mark.parametrize(
    ("separator", "encoding", "time_format"),
    [(";", "utf-16", "%d.%m.%Y %H:%M:%S"), ("\t", "gb18030", "%Y年%m月%d日 %H:%M:%S")],
)
def test_resaved_export_gives_the_same_log(write_file, separator, encoding, time_format):
    export_frame = create_export("单号=order,会员卡号=user,商品条码=item,品名=title,结账=time")
    resaved_frame = export_frame.with_columns(
        pl.col("结账").str.to_datetime().dt.strftime(time_format)
    )
    path = write_file(resaved_frame.write_csv(separator=separator).encode(encoding))
    dataset = read_dataset(path, encoding=encoding)
    assert dataset.interactions.has_timestamps
    assert summarize_dataset(dataset) == summarize_dataset(read_dataset(export_frame))


def test_large_sorted_log_is_profiled_beyond_its_first_rows():
    rows = pl.int_range(20_000, eager=True)
    export_frame = pl.DataFrame({"item_id": rows, "product_id": rows % 700, "user": rows // 700})
    assert read_dataset(export_frame).read_stats["columns"] == {
        "user": "user",
        "item": "product_id",
    }


@pytest.mark.parametrize("fields", [create_fields(), create_fields().sample(300, seed=0)])
def test_line_number_is_not_the_item_in_any_row_order(fields):
    export_frame = create_export("order=order,item_id=line,sku=sku", fields)
    assert read_dataset(export_frame).read_stats["columns"]["item"] == "sku"


@pytest.mark.parametrize("item_column", ["Item #=line", "item_id=row", "sku=empty", "item=time"])
def test_line_number_row_key_empty_column_or_timestamp_is_never_the_item(item_column):
    with pytest.raises(InputError, match="pass `item`"):
        read_dataset(create_export(f"order_id=order,email=email,{item_column}"))


@pytest.mark.parametrize(
    ("layout", "candidates"),
    [
        ("user_id=user,customer_id=other_user,sku=sku", ["user='user_id'", "user='customer_id'"]),
        ("user=user,item_id=item,product_id=other_item", ["item='item_id'", "item='product_id'"]),
        ("user=user,sku=sku,date_a=time,date_b=shipped", ["time='date_a'", "time='date_b'"]),
        ("Kunde=user,Artikel=sku,Datum=date", ["item='Kunde'", "item='Artikel'"]),
    ],
)
def test_close_assignments_raise_an_error_with_the_candidates(layout, candidates):
    export_frame = create_export(layout)
    with pytest.raises(InputError) as exception_info:
        read_dataset(export_frame)
    for candidate in candidates:
        role, column = candidate.replace("'", "").split("=")
        assert f"`{candidate}` ('{export_frame[column][0]}'" in str(exception_info.value)
        assert read_dataset(export_frame, **{role: column}).read_stats["columns"][role] == column


@pytest.mark.parametrize("layout", ["user,order,item,unix", "user,item,noise,unix"])
def test_unexplained_column_without_a_header_raises_an_error(write_file, layout):
    with pytest.raises(InputError, match="Cannot infer the role of column 3"):
        read_dataset(write_file(format_export(layout)))


def test_printed_flags_select_the_same_columns(run_cli, write_file, tmp_path):
    layout = "Name=order_name,Email=email,Created at=time,Lineitem sku=sku,Fulfilled at=shipped"
    arguments = "train", "log", write_file(format_export(layout)), "--method", "svd"
    lines = run_cli(*arguments, "-o", tmp_path / "a").stderr.splitlines()
    flags_text = next(line for line in lines if line.startswith("Columns of")).split(": ")[1]
    assert flags_text == "--user Email --item 'Lineitem sku' --time 'Created at' --basket Name"
    assert "Unused columns that may have a role: --time 'Fulfilled at'." in lines
    assert run_cli(*arguments, *shlex.split(flags_text), "-o", tmp_path / "b").exit_code == 0
    assert kinvec.load(tmp_path / "a").info["data"] == kinvec.load(tmp_path / "b").info["data"]


@pytest.mark.parametrize("column", ["label", "click", "liked", "是否点击"])
@pytest.mark.parametrize("event", ["", ",view"])
def test_rows_with_an_indicator_of_0_are_not_positive(write_file, column, event):
    header = f"user,item,{column}" + (",event" if event else "")
    path = write_file(f"{header}\n1,a,1{event}\n1,b,0{event}\n2,c,1{event}\n")
    assert get_item_weights(read_dataset(path)) == {"a": 1, "c": 1}


@pytest.mark.parametrize("values", [["Yes", "no"], ["是", "否"], [True, False], [1, -1]])
def test_indicator_may_be_a_word_a_boolean_or_a_sign(values):
    dataset = read_dataset({"user": [1, 1], "item": ["a", "b"], "liked": values})
    assert get_item_weights(dataset) == {"a": 1}


def test_event_type_may_have_mostly_unknown_names():
    kinds = ["scroll", "scroll", "hover", "buy", "refund"]
    dataset = read_dataset({"user": [1] * 5, "item": list("abcdd"), "step_kind": kinds})
    assert get_item_weights(dataset) == {"a": 1, "b": 1, "c": 1}


def test_product_type_is_not_an_event_type():
    item_types = pl.col("category").replace_strict({900: "Bag", 901: "Sale"}, default="Watch")
    export_frame = create_fields().select("user", "item", type=item_types)
    assert read_dataset(export_frame).read_stats["columns"] == {"user": "user", "item": "item"}


def test_refunded_status_undoes_only_its_own_order(write_file):
    lines = "1,u,a,paid", "2,u,a,refunded", "3,u,b,cancelled"
    path = write_file("\n".join(["order_id,user,item,order_status", *lines]))
    assert get_baskets_by_user(read_dataset(path)) == {"u": [["a"]]}


def test_offset_orders_the_events_of_a_session(write_file):
    dataset = read_dataset(write_file(SESSION_LOG))
    assert get_baskets_by_user(dataset) == {0: [["c"], ["a"], ["b"]]}


def test_update_of_a_log_without_offsets_ignores_them(write_file):
    initial_dataset = read_dataset(write_file(SESSION_LOG.replace("timeframe", "dwell")))
    dataset = read_interactions(
        [write_file(SESSION_LOG)],
        InteractionReadOptions(),
        previous_stats=initial_dataset.read_stats,
        applied_rows=initial_dataset.applied_rows,
    )
    assert dataset.read_stats["rows_dropped"] == {DropReason.ALREADY_APPLIED: 3}


def test_columns_of_any_dtype_can_be_profiled():
    export_frame = create_export("user=user,sku=sku,seen=time").with_columns(
        pl.col("seen").str.to_datetime(time_zone="Asia/Kolkata"),
        payload=pl.lit(b"\xff"),
        tags=pl.concat_list("sku"),
        context=pl.struct("user"),
        dwell=pl.duration(seconds="user"),
    )
    assert read_dataset(export_frame).read_stats["columns"] == parse_roles(
        "user=user,item=sku,time=seen"
    )


@pytest.mark.parametrize("other_column", ["rating", "weight"])
def test_quantity_column_takes_precedence(write_file, other_column):
    path = write_file(f"user,item,{other_column},quantity\n1,hat,4,-1\n1,book,,5\n1,pen,3,2\n")
    assert get_item_weights(read_dataset(path)) == {"book": 5, "pen": 2}
    assert get_item_weights(read_dataset(path, rating=other_column)) == {"pen": 3}


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        ("left,right\n1,2\n3,4\n", {}, "pass `item` and `user`. Its columns are: left, right"),
        (CLEAN_CSV, {"user": "buyer"}, "no column 'buyer' for `user`"),
        ("1,2,17\n3,4,99\n", {}, "Cannot infer the role of column 3"),
        ("user,item\n1,a\n", {"date_order": "dmy"}, "`date_order` requires a time column"),
    ],
)
def test_unresolved_role_raises_a_specific_error(write_file, content, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(write_file(content), **options)


def test_sparse_log_sorted_by_user_is_not_mistaken_for_item_attributes():
    rows = pl.int_range(3000, eager=True)
    days = (rows // 100).cast(pl.Date)
    export_frame = pl.DataFrame({"client": rows // 200, "track": rows // 100 * 50 + rows * 7 % 50})
    roles = read_dataset(export_frame.with_columns(heard=days)).read_stats["columns"]
    assert roles == parse_roles("user=client,item=track,time=heard")
