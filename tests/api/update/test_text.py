"""Text and catalog updates: repeated input is a no-op, and word counts accumulate."""

import gzip

import pytest

import kinvec
from kinvec.data.fingerprints import hash_ids, hash_strings

BASE_TEXT = "red green blue white\n" * 10
CATALOG_CSV = (
    "id,title,text\n1,Kettle,steel water kettle\n2,Mug,stone tea mug\n3,Pot,steel tea pot\n"
)


def train_text(*sources):
    return kinvec.train_text(*sources, min_count=5, dim=16, epochs=2, threads=1)


def get_counts(model):
    return dict(zip(model.keys, model.dictionary.counts.tolist(), strict=True))


def test_stored_hashes_are_stable():
    assert hash_strings(["", "猫"]).tolist() == [-5426141060434712860, 4140028929945838904]
    assert hash_ids(["7.0", "a.0"]).tolist() == hash_strings(["7", "a.0"]).tolist()


def test_rare_word_counts_accumulate_across_updates(tmp_path):
    path = tmp_path / "m.kinvec"
    train_text([BASE_TEXT, "red zebra\n" * 3, "blue quokka\n" * 2]).save(path)
    assert b"zebra" not in path.read_bytes()
    first_update = kinvec.update(path, ["green zebra\n" * 3, "white quokka"])
    assert (get_counts(first_update)["zebra"], "quokka" in first_update) == (6, False)
    second_update = kinvec.update(first_update, ["blue white"])
    word_counts = get_counts(kinvec.update(second_update, ["red quokka zebra\n" * 2]))
    assert (word_counts["zebra"], word_counts["quokka"]) == (8, 5)


@pytest.mark.parametrize("file_name", ["first.txt", "day.txt", "day.gz", "empty.txt"])
def test_repeated_or_empty_text_leaves_the_file_unchanged(run_cli, write_file, tmp_path, file_name):
    path, update_text = tmp_path / "m.kinvec", "red café\n" * 6
    train_text(write_file(BASE_TEXT, "first.txt")).save(path)
    write_file(gzip.compress(update_text.encode("utf-16")), "day.gz")
    write_file("", "empty.txt")
    assert run_cli("update", path, write_file(update_text, "day.txt")).exit_code == 0
    expected_bytes = path.read_bytes()
    result = run_cli("update", path, tmp_path / file_name)
    assert (result.exit_code, path.read_bytes()) == (0, expected_bytes)
    assert "The model is unchanged" in result.stderr


def test_only_the_new_files_of_a_directory_are_applied(write_file):
    directory = write_file(BASE_TEXT, "texts/1.txt").parent
    model = train_text(directory)
    write_file("red red\n", "texts/2.txt")
    word_counts = get_counts(kinvec.update(model, directory))
    assert (word_counts["red"], word_counts["green"]) == (12, 10)


def test_a_repeated_generator_is_a_no_op():
    model = kinvec.update(train_text([BASE_TEXT]), iter(["red blue"]))
    assert kinvec.update(model, iter(["red blue"])) is model
    assert get_counts(kinvec.update(model, iter(["blue red"])))["red"] == 12


@pytest.mark.parametrize("method", ["tfidf", "lsa"])
def test_a_repeated_catalog_is_a_no_op(write_file, method):
    base_path = write_file(CATALOG_CSV, "first.csv")
    model = kinvec.train_catalog(base_path, text="text", method=method)
    assert kinvec.update(model, base_path) is model
    update_path = write_file("id,title,text\n2,Cup,stone tea mug\n", "day.csv")
    relabeled_model = kinvec.update(model, update_path)
    assert relabeled_model.get_label("2") == "Cup"
    assert kinvec.update(relabeled_model, update_path) is relabeled_model
    assert kinvec.update(relabeled_model, base_path).get_label("2") == "Mug"
    assert kinvec.update(model, write_file("id,title,text\n2,Mug,steel pot\n")) is not model
