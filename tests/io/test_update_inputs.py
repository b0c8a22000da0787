"""Files that are passed to a trained model may differ in format from its training data."""

import polars as pl
import pytest

import kinvec


@pytest.mark.parametrize(
    ("initial_content", "update_content"),
    [
        ("user,item\n1,5\n1,6\n2,5\n", "Report\n\nITEM;User;\n7.0;2.0;\n"),
        ("1,5\n1,6\n2,5\n", "item,user\n7,2\n"),
        ("用户,商品\n1,5\n1,6\n2,5\n", "item_id,user_id\n7,2\n"),
    ],
)
def test_update_accepts_a_different_file_layout(write_file, initial_content, update_content):
    model = kinvec.train_log(write_file(initial_content), method="svd", threads=1)
    updated_model = kinvec.update(model, write_file(update_content))
    assert (sorted(updated_model.users), len(updated_model)) == (["1", "2"], 3)


def test_update_may_omit_the_label_column(write_file):
    log_path = write_file("user,item,title\n1,5,Mug\n1,6,Cup\n2,5,Mug\n")
    model = kinvec.train_log(log_path, method="svd", threads=1)
    updated_model = kinvec.update(model, write_file("user,item\n2,7\n"))
    assert updated_model.keys == ["5", "6", "7"]
    assert updated_model.key_resolver.get_labels([0, 1, 2]) == ["Mug", "Cup", None]


def test_cli_reads_key_lists_from_a_spreadsheet_export(run_cli, write_file, tmp_path):
    model_path, output_path = tmp_path / "m.kinvec", tmp_path / "out.csv"
    log_path = write_file("user,item\n1,5\n1,6\n2,5\n2,7\n3,8\n3,5\n", "log.csv")
    kinvec.train_log(log_path, method="svd", threads=1).save(model_path)
    key_path = write_file('"Item ID";"User ID";\r\n"7";"1";\r\n', "keys.csv")
    cli_flags = "--users", key_path, "--allow", key_path, "-o", output_path
    assert run_cli("recommend", model_path, *cli_flags).exit_code == 0
    assert pl.read_csv(output_path)["query", "key"].rows() == [(1, 7)]
    cli_flags = "--keys", key_path, "--deny", write_file("sku\n5\n"), "-o", output_path
    assert run_cli("similar", model_path, *cli_flags).exit_code == 0
    assert sorted(pl.read_csv(output_path)["query", "key"].rows()) == [(7, 6), (7, 8)]
