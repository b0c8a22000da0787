"""The contract of every `train_catalog` method, and the behavior specific to TF-IDF."""

import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import kinvec
from kinvec.errors import InputError, UnknownKeyError
from tests.support.paths import FIXTURE_DIRECTORY


@pytest.fixture(scope="module")
def catalog(topic_sentences):
    """Return a catalog whose texts are sampled from each row's `topic`; the last text is null."""
    sentences = sorted(topic_sentences[:800])
    documents = [
        first_sentence + second_sentence
        for first_sentence, second_sentence in zip(sentences[::2], sentences[1::2], strict=True)
        if first_sentence[0][:2] == second_sentence[0][:2]
    ]
    rows = [
        {"sku": f"s{index}", "about": " ".join(words), "topic": words[0][:2], "price": index}
        for index, words in enumerate(documents)
    ]
    return pl.DataFrame([*rows, {"sku": "blank", "about": None, "topic": None, "price": None}])


@pytest.fixture(scope="module", params=["tfidf", "lsa", "lda", "words"])
def model(request, catalog):
    columns = {"id": "sku", "text": "about", "attribute": ["topic", "price"]}
    return kinvec.train_catalog(catalog, **columns, method=request.param, threads=1)


def test_nearest_neighbors_have_the_same_topic(model, catalog):
    topics_by_key = dict(catalog["sku", "topic"].iter_rows())
    is_same_topic = [
        topics_by_key[key] == topics_by_key[neighbor]
        for key, hits in zip(topics_by_key, model.similar_many(topics_by_key, k=3), strict=True)
        for neighbor in hits.keys
    ]
    assert np.mean(is_same_topic) > 0.95
    assert {topics_by_key[key] for key in model.similar(text="T3W1, t3w9 and so on!").keys} == {
        "t3"
    }


def test_a_saved_model_embeds_queries_like_its_items(model, catalog, tmp_path):
    model.save(tmp_path / "m")
    loaded_model = kinvec.load(tmp_path / "m")
    actual = loaded_model.similar(text=catalog["about"][5], k=4).scores
    assert actual == pytest.approx([1, *model.similar("s5", k=3).scores], abs=1e-4)
    assert loaded_model.info == json.loads(json.dumps(model.info))


def test_out_of_vocabulary_text_has_no_hits(model):
    assert len(model.similar(text="zebra the")) == len(model.similar("blank")) == 0
    assert model.similar_many(texts=[]) == []
    assert "blank" not in model.similar("s0", k=1000).keys
    with pytest.raises(UnknownKeyError):
        model.similar("s-1")


def test_attribute_filters_and_deny_lists_restrict_the_hits(model):
    hits = model.similar("s0", k=99, where=["Topic=T0", "price<=5"], deny=["s2"])
    assert sorted(hits.keys) == ["s1", "s3", "s4", "s5"]
    with pytest.raises(InputError, match="topic, price"):
        model.similar("s0", where="colour=red")


def test_recommendations_are_explained_by_history_items(model):
    hits = model.recommend(
        history=["s1", "gone", ["s2", "s3"]], k=3, explain=True, where={"topic": "t0"}
    )
    assert (len(hits), hits.ignored) == (3, ["gone"])
    assert set(hits.keys).isdisjoint(hits.reasons[0])
    assert set(hits.reasons[0]) <= {"s1", "s2", "s3"}


def test_items_are_added_and_replaced_without_refitting(model, catalog):
    new_items = {"sku": ["new", "s1"], "about": [catalog["about"][300]] * 2, "topic": ["x", "y"]}
    updated_model = kinvec.update(model, new_items)
    assert updated_model.keys == [*model.keys, "new"]
    assert updated_model.similarity("new", "s300") == pytest.approx(1, abs=1e-4)
    assert updated_model.similarity("s0", "s2") == model.similarity("s0", "s2")
    assert updated_model.similar("s300", where="topic=y").keys == ["s1"]


@pytest.mark.parametrize(
    ("tf", "ngrams", "min_count"), [("raw", 1, 1), ("log", 3, 1), ("log", 2, 3)]
)
def test_tfidf_scores_match_scikit_learn(catalog, tf, ngrams, min_count):
    options = {"tf": tf, "ngrams": ngrams, "min_count": min_count, "stopwords": ["t1w1"]}
    model = kinvec.train_catalog(catalog, id="sku", text="about", **options)
    reference_vectorizer = TfidfVectorizer(
        sublinear_tf=tf == "log", ngram_range=(1, ngrams), min_df=min_count, stop_words=["t1w1"]
    )
    actual, expected = (
        model.matrix,
        reference_vectorizer.fit_transform(catalog["about"].fill_null("")),
    )
    assert actual.sum() == pytest.approx(expected.sum(), rel=1e-4)
    assert sorted(model.terms) == reference_vectorizer.get_feature_names_out().tolist()
    expected_scores = (expected @ expected.T).toarray()
    assert (actual @ actual.T).toarray() == pytest.approx(expected_scores, abs=1e-5)


def test_chinese_text_is_indexed_by_words_and_characters(write_file):
    rows = (
        "编号,名称,简介",
        "1,甲,一只小猫的故事",
        "2,乙,<p>宇宙飞船</p>上的机器人",
        "3,丙,机器人与云计算",
        "3,丁,重复",
        ",戊,无",
    )
    path = write_file("\n".join(rows).encode("gb18030"))
    model = kinvec.train_catalog(path, user_dict=["云计算"], encoding="gb18030")
    assert model.similar(text="猫").labels == ["甲"]
    assert model.similar("乙").terms == [["机器人"]]
    assert "云计算" in model.terms
    assert "p" not in model.terms
    assert model.info["data"]["rows_dropped"] == {"no id": 1, "repeated id": 1}


@pytest.mark.parametrize(
    ("text", "expected"), [(["title:3", "body"], "b"), ({"title": 1, "body": 3}, "c")]
)
def test_column_weights_change_the_ranking(text, expected):
    table = {"id": list("abc"), "title": ["tea", "tea", "mug"], "body": ["red", "blue", "red"]}
    assert kinvec.train_catalog(table, text=text).similar("a").keys[0] == expected


def test_a_directory_of_documents_is_read_as_a_catalog(write_file, tmp_path):
    write_file("green tea\nleaves", "docs/a.txt")
    write_file("green tea pot", "docs/sub/b.md")
    write_file(b"\x89PNG\r\n\x1a\n" + bytes(99), "docs/c.png")
    model = kinvec.train_catalog(tmp_path / "docs")
    assert model.similar("a.txt").to_dict()["hits"][0]["terms"] == ["green tea"]
    updated_model = kinvec.update(model, write_file("pot", "more/d.txt").parent)
    assert updated_model.similar("d.txt").keys == ["sub/b.md"]


def test_pretrained_word_vectors_match_words_outside_the_catalog(toy_model):
    table = {"id": list("abc"), "text": ["A queen", "an apple", "man"]}
    assert kinvec.train_catalog(table, vectors=toy_model).similar(text="Woman").keys[0] == "a"


@pytest.mark.slow
def test_a_blend_retrieves_a_cold_start_item_by_its_text(clustered_interactions, tmp_path):
    path = tmp_path / "m"
    items = [f"a{cluster}i{index}" for cluster in range(8) for index in range(26)]
    table = {
        "item": items,
        "text": [f"aisle{item[1]} {item}" for item in items],
        "aisle": [item[1] for item in items],
    }
    text_model = kinvec.train_catalog(table, text="text", attribute="aisle")
    svd_model = kinvec.train_log(clustered_interactions, method="svd")
    kinvec.blend([text_model, svd_model], [1, 3]).save(path)
    blended_model = kinvec.load(path)
    key_pair = "a1i1", "a1i2"
    expected = (text_model.similarity(*key_pair) + 3 * svd_model.similarity(*key_pair)) / 4
    assert blended_model.similarity(*key_pair) == pytest.approx(expected, abs=1e-3)
    assert {key[:2] for key in blended_model.similar("a2i25").keys} == {"a2"}
    hits = blended_model.similar(text="aisle4 a4i3", where="aisle=4")
    assert hits.scores[0] == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match="shares no item"):
        kinvec.blend([text_model, kinvec.Model(["x"], [[1]])])
    pytest.importorskip("torch")
    table = {"item": items, "text": [f"aisle{item[1]} size{int(item[3:]) % 3}" for item in items]}
    kinvec.train_catalog(table).save(path)
    two_tower_model = kinvec.train_log(
        clustered_interactions, method="two-tower", item_features=path, epochs=8
    )
    assert {key[:2] for key in two_tower_model.similar("a2i25", k=3).keys} == {"a2"}


def test_the_cli_trains_queries_and_updates_a_catalog_model(
    run_cli, catalog, write_file, tmp_path, toy_model
):
    csv_path, model_path = write_file(catalog.write_csv(), "shelf.csv"), tmp_path / "m.kinvec"
    train_arguments = "train", "catalog", csv_path, "-o", model_path
    assert "Without vector: 1" in run_cli(*train_arguments, "--attribute", "price").stderr
    result = run_cli("similar", model_path, "--text", "t2w4", "--where", "price>0")
    assert "shares t2w4" in result.stdout
    result = run_cli("recommend", model_path, "--history", "s1", "--where", "price=2")
    assert result.stdout.startswith("s2\t")
    assert "2-grams" in run_cli("info", model_path).stdout
    result = run_cli("similar", model_path, "--all", "-o", tmp_path / "all.csv", "-k", 1)
    assert result.exit_code == 0
    result = run_cli("update", model_path, write_file("sku,about\nz,t1w1\n"), "-o", model_path)
    assert "Added: 1" in result.stderr
    assert "--method lsa" in run_cli("export", model_path, tmp_path / "v.txt").stderr
    assert "cannot embed" in run_cli("similar", model_path, "--image", csv_path).stderr
    assert "no effect" in run_cli(*train_arguments, "--dim", 3).stderr
    run_cli(*train_arguments, "--method", "lsa")
    assert "topics" in run_cli("info", model_path).stdout
    toy_model.save(model_path)
    result = run_cli("similar", model_path, "--text", "king")
    assert "--text requires a content model" in result.stderr


def test_neighbors_in_the_seattle_hotels_dataset_have_the_same_category(data_directory):
    path = data_directory / "catalogs/Seattle_Hotels.csv"
    model = kinvec.train_catalog(path, id="name", text="desc")
    neighbors = model.similar("Hilton Seattle Airport & Conference Center").keys
    assert all(re.search("Airport|Southcenter|Tukwila", name) for name in neighbors), neighbors
    neighbors = model.similar("The Bacon Mansion Bed and Breakfast", k=5).keys
    assert sum("Breakfast" in name for name in neighbors) >= 3


@pytest.mark.parametrize(
    ("name", "key", "score"), [("tfidf", "b", 0.6109), ("lda", "b", 0.9999), ("blend", "b", 0.8861)]
)
def test_format_1_models_reproduce_their_text_query_scores(name, key, score):
    model = kinvec.load(FIXTURE_DIRECTORY / f"format-1-{name}.kinvec")
    hits = model.similar(text="Green tea 茶", k=1, where="city=y")
    assert list(hits) == [(key, pytest.approx(score, abs=1e-3))]


@pytest.mark.parametrize(
    ("where", "expected_keys"),
    [("tags=sport", "a"), ("tags!=shoes", "b"), ({"tags": ["c++", "sports"]}, "bc")],
)
def test_a_filter_matches_elements_of_a_multi_valued_attribute(where, expected_keys):
    table = {
        "id": list("abc"),
        "text": ["tea"] * 3,
        "tags": ["sport|shoes", "Sports", "c++, shoes"],
    }
    model = kinvec.train_catalog(table, text="text", attribute="tags")
    assert model.similar(text="tea", where=where).keys == list(expected_keys)
