"""Corrupting stored files and querying them. A correct reader raises only `KinvecError`.

`draw_index(n)` returns an integer below n: random in the tests, and chosen by atheris in fuzz.py.
"""

import contextlib
import copy
import json
import warnings

import numpy as np

import kinvec
from kinvec.errors import KinvecError
from kinvec.gensim import Phrases
from kinvec.model.integrity import verify_model
from kinvec.storage.tensor_file import TensorFile, write_tensors
from tests.support.paths import FIXTURE_DIRECTORY

STORED_FILES = [
    path
    for path in sorted(FIXTURE_DIRECTORY.glob("*.kinvec"))
    if not path.stem.endswith("checkpoint")
]
CHECKPOINTED_METHODS = ("skipgram", "next-item", "als", "bpr", "ratings")
_FILE_KINDS_BY_SUFFIX = {
    "table": "table",
    "features": "features",
    "phrases": "phrases",
    "frozen": "phrases",
}
_SENTENCES = [["bank", "of", "america", f"w{i % 7}", "new", "york"] for i in range(30)]
_INTERACTIONS = {
    "user": np.arange(300) % 30,
    "item": np.arange(300) ** 2 % 23,
    "time": np.arange(300),
}
_JSON_MUTATIONS = [
    *(None, True, 0, -1, 1, 3, 0.5, 10**9, 10**400, float("nan")),
    *("", "x", [], [0], {}, [[]]),
]
_NUMERIC_MUTATIONS = [0, -1, 1, 2, 7, 100, 2**31 - 1, -(2**31), 2**62, np.nan, np.inf, 3e38]


def write_corrupted_copy(source_path, target_path, draw_index):
    """Write a well-formed copy of a stored file in which one to three arrays or fields differ."""
    tensor_file = TensorFile(source_path)
    arrays, info = tensor_file.read_arrays(), json.loads(tensor_file.metadata["info"])
    for _ in range(1 + draw_index(3)):
        if draw_index(3) == 0:
            _corrupt_json(info, draw_index)
        elif arrays:
            _corrupt_array(arrays, list(arrays)[draw_index(len(arrays))], draw_index)
    write_tensors(target_path, arrays, tensor_file.metadata | {"info": json.dumps(info)})


def copy_with_checksums(source_path, target_path):
    """Rewrite the file at `source_path` with checksums; return `target_path`."""
    tensor_file = TensorFile(source_path)
    write_tensors(target_path, tensor_file.read_arrays(), tensor_file.metadata)
    return target_path


def find_array_ranges(content):
    """Return the byte range of each non-empty array in a stored file's `content`."""
    data_start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: tuple(data_start + offset for offset in entry["data_offsets"])
        for name, entry in json.loads(content[8:data_start]).items()
        if not name.startswith(("__", "padding.")) and all(entry["shape"])
    }


def flip_bit(content, bit_index):
    buffer = bytearray(content)
    buffer[bit_index // 8] ^= 1 << bit_index % 8
    return bytes(buffer)


def corrupt_bytes(content, draw_index):
    """Return `content` with up to four byte ranges overwritten, deleted or duplicated."""
    buffer = bytearray(content)
    for _ in range(1 + draw_index(4)):
        start = draw_index(len(buffer) + 1)
        byte_range = slice(start, start + 1 + draw_index(3) ** 3)
        replacements = [
            bytes([draw_index(256)]) * len(buffer[byte_range]),
            b"",
            buffer[byte_range] * 2,
        ]
        buffer[byte_range] = replacements[draw_index(5) // 2]
    return bytes(buffer)


def _corrupt_json(container, draw_index):
    keys = list(container) if isinstance(container, dict) else range(len(container))
    if not keys:
        return
    key = keys[draw_index(len(keys))]
    if isinstance(container[key], dict | list) and draw_index(6):
        _corrupt_json(container[key], draw_index)
    elif draw_index(4):
        container[key] = copy.deepcopy(_JSON_MUTATIONS[draw_index(len(_JSON_MUTATIONS))])
    else:
        del container[key]


def _corrupt_array(arrays, name, draw_index):
    if name in ("tokens", "phrases") and draw_index(2):  # changed bytes would only fail to parse
        with contextlib.suppress(ValueError):
            container = [json.loads(arrays[name].tobytes())]
            _corrupt_json(container, draw_index)
            value = container[0] if container else None
            arrays[name] = np.frombuffer(json.dumps(value).encode(), np.uint8)
            return
    # Mutations 0 to 4 change the shape or dtype, 5 deletes the array, 6 overwrites every element,
    # and the others overwrite one.
    array, mutation_index = arrays.pop(name).copy(), draw_index(12)
    with np.errstate(all="ignore"):
        if mutation_index > 5 and array.size:
            index = draw_index(array.size) if mutation_index > 6 else slice(None)
            value = _NUMERIC_MUTATIONS[draw_index(len(_NUMERIC_MUTATIONS))]
            array.flat[index] = np.array(value).astype(array.dtype)
        array_variants = [array[:0], array[:-1], array[..., :-1], array[None], array.astype("i8")]
    if mutation_index != 5:
        arrays[name] = array_variants[mutation_index] if mutation_index < 5 else array


def get_file_kind(path):
    """Return the `kind` with which `collect_results` opens the stored file at `path`."""
    if path.stem in CHECKPOINTED_METHODS:
        return path.stem
    return _FILE_KINDS_BY_SUFFIX.get(path.stem.split("-")[-1], "model")


def collect_results(path, kind="model"):
    """Open a file and run every query; return the results by name, without the rejected queries.

    Raises AssertionError for a result that is invalid for any content. Corrupt values may overflow,
    so warnings are ignored.
    """
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(KinvecError):
        if kind == "table":
            return _query_table(kinvec.Table.load(path))
        if kind == "features":
            return _query_features(kinvec.Features.load(path))
        if kind == "phrases":
            return _query_phrases(Phrases.load(path))
        if kind in CHECKPOINTED_METHODS:
            model = train_with_checkpoint(kind, path)
            assert np.isfinite(model.matrix).all()
            json.dumps(model.info, allow_nan=False)
            return {"vectors": model.matrix.tolist()}
        return query_model(kinvec.load(path))
    return {}


def query_model(model):
    results = {}
    for name, run_query in _list_queries(model, model.dictionary.get_key(0)).items():
        with contextlib.suppress(KinvecError):
            batch = run_query()
            for hits in batch:
                check_ranking(hits, is_descending=name != "odd_one_out")
            results[name] = [hits.to_dict() for hits in batch]
    if "similar" in results and _passes_verification(model):
        check_nearest_neighbors(model, model.similar(model.keys[0], exact=True))
    return results


def check_ranking(hits, is_descending=True):
    """Assert that `hits.scores` are finite, and that those of non-fallback hits are sorted."""
    assert len(hits.keys) == len(hits.scores)
    assert np.isfinite(hits.scores).all()
    fallback_flags = hits.fallback or [False] * len(hits)
    scores = [
        score
        for score, is_fallback in zip(hits.scores, fallback_flags, strict=True)
        if not is_fallback
    ]
    assert scores == sorted(scores, reverse=is_descending)


def check_nearest_neighbors(model, hits):
    """Compare `hits`, the ten nearest neighbors of the first key, with NumPy's cosines."""
    if model.is_content_model and model.product_ids is not None:  # one hit per product
        return
    matrix = (model.matrix.toarray() if model.is_sparse else model.matrix).astype(np.float64)
    vector_norms = np.linalg.norm(matrix, axis=1)
    cosine_similarities = matrix @ matrix[0] / (vector_norms * vector_norms[0])
    scored_keys = zip(model.keys[1:], cosine_similarities[1:], strict=True)
    expected = {key: cosine for key, cosine in scored_keys if np.isfinite(cosine)}
    if model.is_sparse:  # items that share no term are not hits
        expected = {key: cosine for key, cosine in expected.items() if cosine > 0}
    assert len(set(hits.keys)) == len(hits)
    assert set(hits.keys) <= expected.keys()
    np.testing.assert_allclose(hits.scores, [expected[key] for key in hits.keys], atol=1e-4)
    np.testing.assert_allclose(hits.scores, sorted(expected.values())[::-1][:10], atol=1e-4)


def _passes_verification(model):
    try:
        verify_model(model)
    except KinvecError:
        return False
    return True


def _query_table(table):
    initial_vectors = table.lookup(["a", "b"]).copy()
    table.update(["a", "b"], initial_vectors)
    updated_vectors = table.lookup(["a", "b"])
    assert initial_vectors.shape == updated_vectors.shape
    return {
        "initial_vectors": initial_vectors.tolist(),
        "updated_vectors": updated_vectors.tolist(),
        "row_count": len(table),
    }


def _query_features(features):
    matrix = features.transform({name: ["1"] for name in ("age", "sex", "town", "who")})
    assert matrix.shape == (1, len(features.names()))
    return {"matrix": matrix.tolist(), "names": features.names()}


def _query_phrases(model):
    sentences = list(copy.deepcopy(model)[_SENTENCES[:1] * 1001])  # takes the batched code path
    assert sentences == sentences[:1] * 1001
    if isinstance(model, Phrases):
        model.add_vocab(_SENTENCES[:2])
        assert model.vocab
        model.min_count, model.threshold = 1, -1  # every bigram is then decoded to a string
    return {
        "export_phrases": model.export_phrases(),
        "find_phrases": model.find_phrases(_SENTENCES[:2]),
        "sentence": sentences[0],
    }


def _list_queries(model, key):
    """Return the query functions for `model` and `key` by name. Each returns a list of `Hits`."""
    queries = {
        "similar": lambda: [model.similar(key), model.analogy([key, key], [key])],
        "unknown_key": lambda: [model.similar("cats")],
        "label": lambda: [model.similar("Item 1")],
        "approximate": lambda: [model.similar(key, exact=False)],
        "where": lambda: [model.similar(key, where="city=x")],
        "first_keys": lambda: [model.select_first_keys(2).similar(key)],
        "odd_one_out": lambda: [model.odd_one_out(model.keys[:4])],
        "text": lambda: [model.similar(text="red tent 猫")],
        "history": lambda: [model.recommend(history=[key], explain=True)],
        "together": lambda: [model.together(key)],
        "similar_users": lambda: [model.users.similar(model.users.keys[0])],
        "active": lambda: [model.recommend("u1", active="9d")],
        "all_users": lambda: model.recommend_many(model.users, explain=True, repeats=True),
        "compiled_similar": lambda: model.prepare() or model.similar_many(model.keys[:40], 1),
        "compiled_recommend": lambda: model.recommend_many(model.users.keys[:5], 1),
    }
    if any(spec["method"] == "encoder" for spec in model.info.get("parts", ())):
        del queries["text"]
    return queries


def train_with_checkpoint(method, checkpoint_path, **options):
    """Run a short, deterministic training job that resumes from `checkpoint_path` if it exists."""
    options |= {"method": method, "checkpoint": checkpoint_path}
    options |= {"threads": 1, "dim": 4, "epochs": 2}
    if method == "skipgram":
        return kinvec.train_text(_SENTENCES, min_count=1, **options)
    return kinvec.train_log(_INTERACTIONS | {"rating": 1 + _INTERACTIONS["time"] % 5}, **options)


def create_checkpoint(method, output_directory):
    """Interrupt `train_with_checkpoint` in its second epoch; return the checkpoint's path."""
    path = output_directory / f"{method}.checkpoint"

    def interrupt_second_epoch(progress):
        if progress.epoch == 2 and not progress.trial:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        train_with_checkpoint(method, path, checkpoint_every=0, progress=interrupt_second_epoch)
    return path


def write_vector_files(output_directory):
    """Write a small word2vec text, word2vec binary, GloVe and fastText file; return the paths."""
    model = kinvec.Model(["a", "猫", "c d"], np.arange(9).reshape(3, 3) / 7)
    for name in "v.txt", "v.bin", "v.glove":
        kinvec.export(model, output_directory / name)
    header_fields = np.array(
        [793712314, 12, 2, 5, 5, 5, 5, 1, 2, 2, 3, 2, 3, 100, 0, 0, 1, 1, 0], "<i4"
    )
    vocabulary_bytes = (
        np.array([9, -1], "<i8").tobytes() + b"cat\0" + (9).to_bytes(9, "little") + b"\0"
    )
    matrix_bytes = np.array([4, 2], "<i8").tobytes() + np.ones(8, "<f4").tobytes()
    (output_directory / "fasttext.bin").write_bytes(
        header_fields.tobytes() + vocabulary_bytes + matrix_bytes
    )
    return sorted(output_directory.iterdir())
