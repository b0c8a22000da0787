"""Small generated files and values, under the names that the documentation's examples use."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

import kinvec

WORDS = ["孙悟空", "孙行者", "唐僧", "八戒", "沙僧"]
WORDS += ["king", "man", "woman", "queen", "apple", "government"]
ITEMS = ["85123A", "22423", "Gaslight Inn", "Inn at the Market", *map(str, range(26))]
RNG = np.random.default_rng(0)
TERMS = ["quiet", "park", "green", "tea", "机器人", "故事"]
TEXTS = [" ".join(RNG.choice(TERMS, 5)) for _ in ITEMS]


def create_events():
    users, steps = np.divmod(np.arange(600), 10)
    items = [ITEMS[i] for i in (users + steps) % 30]
    return pl.DataFrame({"user": users, "item": items, "time": steps * 60 + users})


def create_catalog():
    id_columns = dict.fromkeys(("item", "name", "sku", "编号"), ITEMS)
    text_columns = dict.fromkeys(("desc", "title", "description", "简介"), TEXTS)
    return pl.DataFrame(
        id_columns | text_columns | {"city": ["Seattle", "Tacoma"] * 15, "price": range(30)}
    )


def write_files(with_images):
    """Write the example inputs to the working directory; `with_images` requires Pillow."""
    lines = [" ".join(RNG.choice([*WORDS, *map(str, range(60))], 12)) for _ in range(300)]
    corpus_text = "\n".join([*lines, *["New York"] * 60])
    for directory in "more", "segment", "corpus", "orders":
        Path(directory).mkdir()
    file_stems = (
        "journey_to_the_west 西游记 novel sequel news wiki reviews more/a segment/a corpus/a"
    )
    for name in file_stems.split():
        Path(f"{name}.txt").write_text(corpus_text, "utf-8")
    Path("some.txt").write_text("king\nqueen\n")
    Path("questions-words.txt").write_text("man king woman queen\n")
    Path("wordsim353.tsv").write_text("man\tking\t5\nman\tapple\t1\nking\tqueen\t8\n")
    word_model = kinvec.train_text(Path("novel.txt"), pretokenized=True, dim=8, epochs=1)
    for name in (
        "MODEL",
        *(f"{file_stem}.kinvec" for file_stem in ("words", "journey", "novel", "retrained")),
    ):
        word_model.save(name)
    for name in "glove.txt", "glove.6B.100d.txt":
        kinvec.export(word_model, name, "glove")

    events, catalog = create_events(), create_catalog()
    for name in "ratings", "orders", "clicks", "today", "订单":
        events.write_csv(f"{name}.csv")
    renamed_events = events.rename({"user": "会员号", "item": "货号"}).with_columns(
        Country=pl.lit("France")
    )
    renamed_events.write_csv("orders/a.csv")
    events.select("user", item=(pl.col("time") // 60 + pl.col("user") + 1) % 60).write_csv(
        "follows.tsv", separator="\t"
    )
    titles = ["Toy Story (1995)", *TEXTS[1:]]
    catalog.select("item", title=pl.Series(titles), genres="city").write_csv("movies.csv")
    catalog.select("item", "city").write_csv("items.csv")
    catalog.select(item="new " + pl.col("item"), city="city")[:2].write_csv("new_items.csv")
    events.with_columns(event=pl.Series(["view", "view", "buy"] * 200)).write_csv("events.csv")
    for name in "hotels", "new_hotels", "电影":
        catalog.write_csv(f"{name}.csv")
    for name in "users", "people", "later", "用户":
        create_user_features().write_csv(f"{name}.csv")
    write_database(
        "shop.db", orders=events, products=catalog.select("item", "title", "description")
    )
    recommender = kinvec.train_log(events, method="svd", dim=8)
    for name in "shop", "orders", "films":
        recommender.save(f"{name}.kinvec")
    for name in "text", "photos":
        kinvec.train_catalog(catalog, id="item", text="desc").save(f"{name}.kinvec")
    if with_images:
        from PIL import Image

        for directory in "gallery/Banana", "gallery/Lime":
            Path(directory).mkdir(parents=True)
        for name in "photo", "frame1", "frame2", "gallery/Banana/1", "gallery/Lime/1":
            Image.fromarray(RNG.integers(255, size=(999, 800, 3), dtype="u1")).save(f"{name}.jpg")


def write_database(path, **tables):
    """Create a SQLite database with a table for each of the frames in `tables`."""
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, frame in tables.items():
            connection.execute(f"create table {name} ({', '.join(frame.columns)})")
            placeholders = ", ".join("?" * frame.width)
            connection.executemany(f"insert into {name} values ({placeholders})", frame.rows())


def write_gensim_model(gensim):
    """Save a real gensim model of `novel.txt` in the working directory."""
    sentences = gensim.models.word2vec.LineSentence("novel.txt")
    gensim.models.Word2Vec(sentences, vector_size=8, epochs=1).save("old.model")


def create_user_features():
    return pl.DataFrame({"user": range(60), "sex": ["f", "m"] * 30, "label": [0, 1, 1] * 20})


def create_page_namespace(page):
    """Return the global namespace in which the code examples of `page` run."""
    namespace = {"kinvec": kinvec, "path": "saved.kinvec", "table": {"review": TEXTS}}
    namespace |= {"events": create_events().rename({"time": "ts"}), "frame": create_catalog()}
    namespace |= {
        "ids": [42, 7, 42],
        "grads": np.ones((3, 32)),
        "offsets": [0, 1, 2],
        "weights": None,
    }
    namespace |= {"user_ids": [1, 2], "frames": ["frame1.jpg"], "cells": ["Comedy|Drama"]}
    namespace |= {"values": ["Peru", *map(str, range(20))] * 2, "new_values": ["Fiji"]}
    if page == "categorical-features.md":
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.pipeline import make_pipeline

        namespace |= {"frame": create_user_features(), "make_pipeline": make_pipeline}
        namespace["HistGradientBoostingClassifier"] = HistGradientBoostingClassifier
    if page == "pytorch.md":
        namespace["torch"] = __import__("torch")
    return namespace
