"""The baseline implementation of each job of end_to_end.py, on files in the working directory.

Each function loads its inputs, and returns the call to time.
"""

import json
from pathlib import Path

THREAD_COUNT = 2
WORD2VEC_SETTINGS = {
    "sg": 1,
    "vector_size": 100,
    "epochs": 3,
    "min_count": 2,
    "workers": THREAD_COUNT,
}
# The jobs that run in gensim's virtual environment.
GENSIM_JOBS = {"train_text", "update_text", "train_graph", "read_vectors", "export_vectors"}
GENSIM_JOBS |= {"find_similar", "solve_analogy", "compute_similarity", "find_similar_batch"}


def train_text():
    from gensim.models import Word2Vec

    return lambda: Word2Vec(corpus_file="text.txt", **WORD2VEC_SETTINGS).save("baseline.words")


def update_text():
    from gensim.models import Word2Vec

    def run_job():
        model = Word2Vec.load("baseline.words")
        model.build_vocab(corpus_file="more.txt", update=True)
        model.train(corpus_file="more.txt", total_words=model.corpus_total_words, epochs=3)
        model.save("baseline.updated")

    return run_job


def train_log():
    import pandas as pd
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix, save_npz
    from threadpoolctl import threadpool_limits

    def run_job():
        events = pd.read_csv("log.csv").sort_values(["user", "time"])
        (users, user_ids), (items, item_ids) = events.user.factorize(), events.item.factorize()
        matrix = csr_matrix(([1.0] * len(events), (users, items)), dtype="f4")
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(64, iterations=10, num_threads=THREAD_COUNT)
            model.fit(matrix, show_progress=False)
        model.save("baseline.als.npz")
        save_npz("baseline.events.npz", matrix, compressed=False)
        Path("baseline.ids.json").write_text(json.dumps([list(user_ids), list(item_ids)]))

    return run_job


def train_graph():
    import numpy as np
    import pandas as pd
    from gensim.models import Word2Vec
    from scipy.sparse import csr_matrix

    def run_job():
        node_indices, node_ids = pd.read_csv("edges.csv").stack().factorize()
        source_indices, target_indices = node_indices[::2], node_indices[1::2]
        adjacency_matrix = csr_matrix(
            (
                np.ones(len(node_indices)),
                (
                    np.append(source_indices, target_indices),
                    np.append(target_indices, source_indices),
                ),
            )
        )
        walk_steps, node_degrees = (
            [np.tile(np.arange(len(node_ids)), 5)],
            np.diff(adjacency_matrix.indptr),
        )
        for _ in range(19):
            neighbor_offsets = np.random.default_rng().integers(node_degrees[walk_steps[-1]])
            walk_steps.append(
                adjacency_matrix.indices[adjacency_matrix.indptr[walk_steps[-1]] + neighbor_offsets]
            )
        settings = WORD2VEC_SETTINGS | {"vector_size": 128, "epochs": 1, "window": 10}
        Word2Vec(np.array(node_ids)[np.array(walk_steps).T].tolist(), **settings).save(
            "baseline.graph"
        )

    return run_job


def train_catalog():
    import pickle

    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer

    def run_job():
        vectorizer = TfidfVectorizer(ngram_range=(1, 3), stop_words="english", sublinear_tf=True)
        matrix = vectorizer.fit_transform(pd.read_csv("items.csv").text)
        Path("baseline.tfidf").write_bytes(pickle.dumps((vectorizer, matrix)))

    return run_job


def search_text():
    import pickle

    vectorizer, matrix = pickle.loads(Path("baseline.tfidf").read_bytes())
    return lambda: (matrix @ vectorizer.transform(["w20 w31 w42"]).toarray()[0]).argsort()[-10:]


def create_image_encoder():
    import torch
    from PIL import Image
    from transformers import AutoModel, BitImageProcessorPil

    encoder_name = "facebook/dinov2-small"
    image_processor, network = (
        BitImageProcessorPil.from_pretrained(encoder_name),
        AutoModel.from_pretrained(encoder_name),
    )

    @torch.inference_mode()
    def embed_images(paths):
        batches = (
            [Image.open(path) for path in paths[i : i + 16]] for i in range(0, len(paths), 16)
        )
        vectors = [
            network(**image_processor(batch, return_tensors="pt")).pooler_output
            for batch in batches
        ]
        return torch.nn.functional.normalize(torch.cat(vectors))

    return embed_images


def train_images():
    import torch

    embed_images = create_image_encoder()
    return lambda: torch.save(embed_images(sorted(Path("photos").iterdir())), "baseline.photos")


def search_image():
    import torch

    embed_images, gallery_vectors = create_image_encoder(), torch.load("baseline.photos")
    return lambda: (gallery_vectors @ embed_images(["photos/0.jpg"])[0]).argsort()[-10:]


def segment_text():
    import jieba

    lines = Path("chinese.txt").read_text("utf-8").splitlines()
    return lambda: [jieba.lcut(line) for line in lines]


def encode_features():
    import pandas as pd
    from scipy.sparse import save_npz
    from sklearn.preprocessing import OneHotEncoder

    return lambda: save_npz(
        "baseline.npz", OneHotEncoder().fit_transform(pd.read_csv("log.csv")[["user", "item"]])
    )


def read_vectors():
    from gensim.models import KeyedVectors

    return lambda: KeyedVectors.load_word2vec_format("vectors.bin", binary=True).save("baseline.kv")


def _load_vectors():
    from gensim.models import KeyedVectors

    return KeyedVectors.load("baseline.kv", mmap="r")


def export_vectors():
    vectors = _load_vectors()
    return lambda: vectors.save_word2vec_format("baseline.txt")


def find_similar():
    vectors = _load_vectors()
    return lambda: vectors.most_similar("7")


def solve_analogy():
    vectors = _load_vectors()
    return lambda: vectors.most_similar(["7", "8"], ["9"])


def compute_similarity():
    vectors = _load_vectors()
    return lambda: vectors.similarity("7", "8")


def find_similar_batch():
    import faiss
    import pandas as pd

    vectors = _load_vectors()
    unit_vectors = vectors.get_normed_vectors()

    def run_job():
        scores, rows = faiss.knn(unit_vectors[:1000], unit_vectors, 11, faiss.METRIC_INNER_PRODUCT)
        keys = [vectors.index_to_key[row] for row in rows[:, 1:].ravel().tolist()]
        pd.DataFrame({"key": keys, "score": scores[:, 1:].ravel()}).to_csv("baseline.csv")

    return run_job


def _load_recommender():
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import load_npz
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")
    users, items = json.loads(Path("baseline.ids.json").read_text())
    return (
        AlternatingLeastSquares.load("baseline.als.npz"),
        load_npz("baseline.events.npz"),
        users,
        items,
    )


def recommend_user():
    model, events, users, items = _load_recommender()
    row = users.index("u7")
    return lambda: [items[i] for i in model.recommend(row, events[row])[0]]


def recommend_history():
    model, events, _, items = _load_recommender()
    return lambda: [items[i] for i in model.recommend(0, events[0], recalculate_user=True)[0]]


def recommend_all():
    import numpy as np
    import pandas as pd

    model, events, users, items = _load_recommender()

    def run_job():
        rows, scores = model.recommend(np.arange(len(users)), events)
        columns = {"query": np.repeat(users, 10), "key": np.array(items)[rows.ravel()]}
        pd.DataFrame(columns | {"score": scores.ravel()}).to_parquet("baseline.parquet")

    return run_job


def find_cooccurring():
    _, events, _, items = _load_recommender()
    item_users, row = events.T.tocsr(), items.index("i7")
    return lambda: [items[i] for i in (item_users[row] @ events).toarray()[0].argsort()[-11:]]


def step_table():
    import numpy as np
    import torch

    ids = torch.from_numpy(np.load("ids.npy"))
    layer = torch.nn.Embedding(int(ids.max()) + 1, 32, sparse=True)
    optimizer, gradients = torch.optim.Adagrad(layer.parameters()), torch.ones(len(ids), 32)

    def run_job():
        optimizer.zero_grad()
        layer(ids).backward(gradients)
        optimizer.step()

    return run_job
