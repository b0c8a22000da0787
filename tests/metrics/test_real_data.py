"""Word vectors on real corpora and vector files, with gensim as the oracle."""

import numpy as np
import pytest

import kinvec

GLOVE_PATH = "vectors/glove.6B.50d.top20k.txt.gz"


def test_glove_analogy_returns_the_reference_scores(run_cli, data_directory):
    result = run_cli(
        "analogy",
        data_directory / GLOVE_PATH,
        "--plus",
        "king",
        "--plus",
        "woman",
        "--minus",
        "man",
    )
    expected = "queen 0.85236 throne 0.76643 prince 0.75921 daughter 0.74739 elizabeth 0.74602"
    assert result.stdout.split()[:10] == expected.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "aliases"),
    [
        ("journey_to_the_west.txt", {"唐僧": "三藏", "沙僧": "沙和尚"}),
        ("three_kingdoms.txt.gz", {"周瑜": "瑜", "鲁肃": "子敬"}),
    ],
)
def test_default_settings_learn_character_aliases_in_a_novel(data_directory, file_name, aliases):
    model = kinvec.train_text(data_directory / "text" / file_name, threads=1)
    unit_vectors = model.matrix[:2000] * model.inverse_norms[:2000, None]
    assert (unit_vectors @ unit_vectors.T).mean() < 0.3
    for key, alias in aliases.items():
        assert alias in model.similar(key).keys


@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        ("crime-and-punishment.vec", {}),
        ("lee_fasttext.vec", {}),
        ("word2vec_pre_kv_c", {}),
        ("euclidean_vectors.bin", {"binary": True}),
        ("test_glove.txt", {"no_header": True}),
    ],
)
def test_loaded_vectors_match_gensim(gensim, data_directory, file_name, options):
    load_with_gensim = gensim.models.KeyedVectors.load_word2vec_format
    model, gensim_vectors = (
        kinvec.load(data_directory / "vectors" / file_name),
        load_with_gensim(data_directory / "vectors" / file_name, **options),
    )
    assert model.keys == gensim_vectors.index_to_key
    np.testing.assert_allclose(model.matrix, gensim_vectors.vectors, rtol=1e-6)


@pytest.mark.slow
def test_benchmark_scores_match_gensim(gensim, data_directory):
    model = kinvec.load(data_directory / GLOVE_PATH, limit=8000)
    gensim_vectors = gensim.models.KeyedVectors(50)
    gensim_vectors.add_vectors(model.keys, model.matrix)
    questions_path, pairs_path = (
        data_directory / "eval/questions-words.txt",
        data_directory / "eval/wordsim353.tsv",
    )
    accuracy, _ = gensim_vectors.evaluate_word_analogies(questions_path)
    pearson, spearman, oov_percentage = gensim_vectors.evaluate_word_pairs(pairs_path)
    score = kinvec.evaluate_pairs(model, pairs_path)
    assert kinvec.evaluate_analogies(model, questions_path).accuracy == pytest.approx(accuracy)
    assert (score.pearson, score.spearman, 100 - 100 * score.coverage) == pytest.approx(
        (pearson[0], spearman[0], oov_percentage), abs=1e-4
    )
