"""Procrustes alignment of a retrained model to a previous one."""

import json

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError


def test_alignment_inverts_a_rotation_and_reports_drifted_keys(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    matrix, rotation = rng.normal(size=(60, 8)), np.linalg.qr(rng.normal(size=(8, 8)))[0]
    retrained_matrix = np.vstack([-matrix[:1], matrix[2:3], matrix[2:], matrix[:1]]) @ rotation
    kinvec.Model(range(60), matrix).save(base_path := tmp_path / "old.kinvec")
    kinvec.Model(range(61)[::-1], retrained_matrix[::-1]).save(
        retrained_path := tmp_path / "new.kinvec"
    )
    report = json.loads(
        run_cli("align", retrained_path, base_path, "-o", retrained_path, "-k", 3, "--json").stdout
    )
    assert [hit["key"] for hit in report["moved"][:2]] == ["0", "1"]
    assert (report["shared"], report["moved"][2]["score"] < 1e-4) == (60, True)
    np.testing.assert_allclose(kinvec.load(retrained_path)[30], matrix[30], atol=0.01)
    with pytest.raises(InputError, match="`dim=8`"):
        kinvec.align(kinvec.Model(range(60), matrix[:, :4]), base_path)


@pytest.mark.parametrize("method", ["next-item", "als", "ratings"])
def test_alignment_preserves_recommendation_scores(clustered_interactions, method):
    base_model, retrained_model = (
        kinvec.train_log(clustered_interactions, method=method, seed=seed, dim=8) for seed in (1, 2)
    )
    alignment = kinvec.align(retrained_model, base_model)
    assert alignment.after > max(alignment.before + 0.2, 0.4)  # the cluster directions are random
    for query in {"user": "u1"}, {"history": ["a1i1", "a1i2"]}:
        expected = retrained_model.recommend(**query).scores
        assert alignment.model.recommend(**query).scores == pytest.approx(expected, abs=1e-3)
