"""Seeded fuzz tests: a corrupt file is rejected or gives valid query results."""

import json
import random

import pytest

import kinvec
from kinvec.errors import KinvecError, ModelFileError
from kinvec.gensim import Phrases
from kinvec.model.integrity import verify_model
from kinvec.model.serialization import read_kinvec_file, write_kinvec_file
from tests.support import corruption
from tests.support.paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.slow

RECORDED_RESULTS = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())
parametrize_stored_files = pytest.mark.parametrize(
    "source_path", corruption.STORED_FILES, ids=lambda path: path.stem
)


def sample_bit_indices(file_bytes, rng):
    """Return the indices of eight bits of the header, and of one bit of each array."""
    byte_ranges = list(corruption.find_array_ranges(file_bytes).values())
    byte_ranges += [(0, min(byte_ranges)[0])] * 8
    return [rng.randrange(8 * start, 8 * stop) for start, stop in byte_ranges]


@parametrize_stored_files
def test_a_flipped_bit_is_detected_or_changes_no_result(source_path, tmp_path, write_file):
    file_kind = corruption.get_file_kind(source_path)
    valid_path = corruption.copy_with_checksums(source_path, tmp_path / "m")
    expected, file_bytes = (
        corruption.collect_results(source_path, file_kind),
        valid_path.read_bytes(),
    )
    assert expected
    assert corruption.collect_results(valid_path, file_kind) == expected
    for bit_index in sample_bit_indices(file_bytes, random.Random(1)):
        path = write_file(corruption.flip_bit(file_bytes, bit_index), f"{bit_index}.kinvec")
        try:
            if file_kind == "model":
                verify_model(kinvec.load(path))
        except KinvecError:
            continue
        assert corruption.collect_results(path, file_kind) in ({}, expected), bit_index


@parametrize_stored_files
def test_invalid_content_with_valid_checksums_is_rejected_or_ranked_correctly(
    source_path, tmp_path
):
    draw_index, path = random.Random(1).randrange, tmp_path / "m.kinvec"
    file_kind, success_flags = corruption.get_file_kind(source_path), []
    for _ in range(300):
        corruption.write_corrupted_copy(source_path, path, draw_index)
        success_flags.append(bool(corruption.collect_results(path, file_kind)))
        if len(success_flags) >= 25 and any(success_flags):  # the oracle has checked a result
            break
    assert set(success_flags) == {False, True}


@pytest.mark.parametrize(
    "corrupt_hits",
    [
        lambda keys, scores: (keys[::-1], scores),
        lambda keys, scores: (keys[::-1], scores[::-1]),
        lambda keys, scores: (keys[1:], scores[1:]),
        lambda keys, scores: (keys, [0.99 * score for score in scores]),
    ],
)
def test_the_oracle_rejects_incorrect_results(corrupt_hits, monkeypatch):
    model = kinvec.load(FIXTURE_DIRECTORY / "format-1-als.kinvec")
    hits = model.similar(model.keys[0])
    incorrect_hits = kinvec.Hits(*corrupt_hits(hits.keys, hits.scores))
    monkeypatch.setattr(model, "similar", lambda *_, **__: incorrect_hits)
    with pytest.raises(AssertionError):
        corruption.query_model(model)


@pytest.mark.parametrize("method", corruption.CHECKPOINTED_METHODS)
def test_a_corrupt_checkpoint_is_rejected_or_resumes_to_the_same_model(method, tmp_path, caplog):
    source_path, rng = corruption.create_checkpoint(method, tmp_path), random.Random(1)
    file_bytes, path = source_path.read_bytes(), tmp_path / "run"
    for _ in range(40):  # the checksums are valid, so the result need only be finite
        corruption.write_corrupted_copy(source_path, path, rng.randrange)
        corruption.collect_results(path, method)
    caplog.clear()
    caplog.set_level("INFO", "kinvec")
    expected = corruption.collect_results(source_path, method)
    assert expected
    assert "Resuming from" in caplog.text
    for bit_index in sample_bit_indices(file_bytes, rng):
        path.write_bytes(corruption.flip_bit(file_bytes, bit_index))
        assert corruption.collect_results(path, method) in ({}, expected), bit_index


def test_a_cycle_of_connector_words_is_rejected(tmp_path):
    source_path = FIXTURE_DIRECTORY / "format-1-phrases.kinvec"
    _, arrays, info = read_kinvec_file(source_path, "set of phrases")
    arrays["pairs.links"] = arrays["pairs.links"] >> 32 << 32 | 1 << 31
    write_kinvec_file(tmp_path / "p", "set of phrases", arrays, info)
    with pytest.raises(ModelFileError, match="a bigram key references an out-of-range token id"):
        Phrases.load(tmp_path / "p")


def test_a_corrupt_vector_file_is_rejected_or_ranked_correctly(tmp_path, write_file):
    draw_index = random.Random(1).randrange
    for source_path in corruption.write_vector_files(tmp_path):
        assert len(kinvec.load(source_path)) in (1, 3)
        file_bytes = source_path.read_bytes()
        paths = (write_file(corruption.corrupt_bytes(file_bytes, draw_index)) for _ in range(60))
        assert 0 < sum(bool(corruption.collect_results(path)) for path in paths) < 60


@pytest.mark.parametrize(("name", "expected"), RECORDED_RESULTS.items())
def test_stored_models_return_their_recorded_results(name, expected):
    model = kinvec.load(FIXTURE_DIRECTORY / f"{name}.kinvec")
    exact = False if "index" in model.info else None
    assert model.similar(model.keys[1], 3, exact=exact).keys == expected["similar"]
    assert model[model.keys[1]].tolist() == expected["vector"]
    if "recommend" in expected:
        assert model.recommend(model.users.keys[0], 2).keys == expected["recommend"]
