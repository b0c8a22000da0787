"""Exact and approximate search, against gensim and faiss."""

import functools
from pathlib import Path

import faiss
import numpy as np
from harness import (
    DATA_DIRECTORY,
    THREAD_COUNT,
    import_in_gensim_process,
    measure_seconds,
    print_row,
    run_benchmarks,
    time_per_query,
)

import kinvec
from kinvec.search.norms import normalize_rows

faiss.omp_set_num_threads(THREAD_COUNT)


def generate_random_vectors(row_count, dim):
    return np.random.default_rng(0).standard_normal((row_count, dim), "f4")


def generate_clustered_vectors(row_count, dim):
    """Return points around 1,000 Gaussian centroids, with noise of half their scale."""
    rng = np.random.default_rng(1)
    centroids = rng.standard_normal((1000, dim), "f4")
    return centroids[rng.integers(1000, size=row_count)] + 0.5 * generate_random_vectors(
        row_count, dim
    )


@functools.cache
def train_word_vectors(dim):
    corpus_path = DATA_DIRECTORY / "text" / "enwiki_17m.txt.xz"
    return kinvec.train_text(corpus_path, dim=dim, min_count=1, epochs=3).matrix


def generate_word_vectors(row_count, dim):
    """Return Wikipedia's 229,456 word vectors, padded to `row_count` with 3:1 mixtures."""
    word_vectors, rng = normalize_rows(train_word_vectors(dim)), np.random.default_rng(2)
    major_rows, minor_rows = rng.integers(
        len(word_vectors), size=(2, max(row_count - len(word_vectors), 0))
    )
    return np.vstack(
        [word_vectors, 0.75 * word_vectors[major_rows] + 0.25 * word_vectors[minor_rows]]
    )[:row_count]


def save_and_load(model):
    model.save("model.kinvec")
    return kinvec.load("model.kinvec")


def sample_queries(model, query_count):
    query_rows = np.random.default_rng(3).choice(len(model), query_count, replace=False)
    return query_rows, model.dictionary.get_keys(query_rows.tolist())


def time_exact_search():
    """Time search on 400,000 x 100 vectors: one query against gensim, and 1,000 against faiss."""
    print_row(
        "vectors", "gensim ms", "kinvec ms", "ratio", "faiss s", "kinvec s", "ratio", "same hits"
    )
    for generate_vectors in (
        generate_random_vectors,
        generate_clustered_vectors,
        generate_word_vectors,
    ):
        model = save_and_load(kinvec.Model(range(400_000), generate_vectors(400_000, 100)))
        gensim_vectors = import_in_gensim_process("gensim").models.KeyedVectors(100)
        gensim_vectors.add_vectors(list(map(str, range(len(model)))), model.matrix)
        query_rows, query_keys = sample_queries(model, 1000)
        kinvec_seconds = time_per_query(model.similar, query_keys[:100])
        gensim_seconds = import_in_gensim_process("harness").time_per_query(
            gensim_vectors.most_similar, query_keys[:100]
        )
        agreement_rate = np.mean(
            [
                model.similar(key).keys == list(dict(gensim_vectors.most_similar(key)))
                for key in query_keys[:100]
            ]
        )
        flat_index, unit_vectors = faiss.IndexFlatIP(100), normalize_rows(model.matrix)
        flat_index.add(unit_vectors)
        batch_seconds = measure_seconds(functools.partial(model.similar_many, query_keys), 3)
        faiss_seconds = measure_seconds(
            functools.partial(flat_index.search, unit_vectors[query_rows], 11), 3
        )
        print_row(
            generate_vectors.__name__,
            gensim_seconds * 1e3,
            kinvec_seconds * 1e3,
            gensim_seconds / kinvec_seconds,
            faiss_seconds,
            batch_seconds,
            faiss_seconds / batch_seconds,
            agreement_rate,
        )


def compute_recall(neighbors, expected_neighbors):
    return float(
        np.mean(
            [
                len(set(actual) & set(expected)) / 10
                for actual, expected in zip(neighbors, expected_neighbors, strict=True)
            ]
        )
    )


def time_faiss_index(
    faiss_index, unit_vectors, query_rows, expected_neighbors, target_recall, rerank_depths=(None,)
):
    """Return batch and single-query microseconds and recall, at the fastest `nprobe`."""
    results, inverted_file = [], faiss.extract_index_ivf(faiss_index)
    query_vectors = unit_vectors[query_rows]
    for rerank_depth in rerank_depths:
        if rerank_depth:
            faiss_index.k_factor = rerank_depth / 11
        for probe_count in np.unique(
            np.geomspace(1, inverted_file.nlist / 2, 40).astype(int)
        ).tolist():
            inverted_file.nprobe = probe_count
            neighbors = faiss_index.search(query_vectors, 11)[1]
            query_results = zip(query_rows, neighbors, strict=True)
            recall = compute_recall(
                [
                    neighbor_rows[neighbor_rows != query_row][:10]
                    for query_row, neighbor_rows in query_results
                ],
                expected_neighbors,
            )
            batch_seconds = measure_seconds(
                lambda: faiss_index.search(query_vectors, 11), 5 if recall >= target_recall else 1
            )
            if recall >= target_recall:
                single_seconds = time_per_query(
                    lambda query: faiss_index.search(query, 11), query_vectors[:300, None]
                )
                results.append(
                    (batch_seconds / len(query_rows) * 1e6, single_seconds * 1e6, recall)
                )
            if (
                recall >= target_recall
                or batch_seconds / len(query_rows) * 1e6 > min(results, default=[600])[0]
            ):
                break
    return min(results, default=(np.nan,) * 3)


def compare_approximate_search(generate_vectors, row_count=2_000_000, dim=64):
    exact_model = kinvec.Model(range(row_count), generate_vectors(row_count, dim))
    build_seconds = measure_seconds(lambda: save_and_load(kinvec.index(exact_model)))
    model, file_size = kinvec.load("model.kinvec"), Path("model.kinvec").stat().st_size
    index_spec, (query_rows, query_keys) = (
        model.info["index"]["similar"],
        sample_queries(model, 1000),
    )
    index_bytes = sum(array.nbytes for array in model.vector_index.approximate_index.inverted_file)
    print_row(
        f"built in {build_seconds:.0f} s", f"{index_bytes / file_size:.0%} of the file", index_spec
    )
    print_row("search", "batch, us a query", "single, us", "recall")
    expected_neighbors = [
        list(map(int, hits.keys)) for hits in model.similar_many(query_keys, exact=True)
    ]
    for name, is_exact in ("kinvec, exact", True), ("kinvec, index", False):
        run_batch = functools.partial(model.similar_many, query_keys, exact=is_exact)
        recall = compute_recall(
            [list(map(int, hits.keys)) for hits in run_batch()], expected_neighbors
        )
        single_seconds = time_per_query(
            functools.partial(model.similar, exact=is_exact), query_keys[:300]
        )
        print_row(
            name,
            measure_seconds(run_batch, 5) / len(query_keys) * 1e6,
            single_seconds * 1e6,
            recall,
        )
    if generate_vectors is generate_random_vectors:
        return
    unit_vectors, faiss_index = (
        normalize_rows(model.matrix),
        model.vector_index.approximate_index.faiss_index,
    )
    for list_count in faiss_index.nlist, 2 * faiss_index.nlist:
        flat_index = faiss.index_factory(dim, f"IVF{list_count},Flat")
        build_seconds = measure_seconds(
            functools.partial(flat_index.train, unit_vectors)
        ) + measure_seconds(lambda ivf_index=flat_index: ivf_index.add(unit_vectors))
        name = f"faiss, IVF flat of {list_count} lists, built in {build_seconds:.0f} s"
        print_row(
            name,
            *time_faiss_index(
                flat_index, unit_vectors, query_rows, expected_neighbors, recall - 0.003
            ),
        )
    refined_index, rerank_depth = (
        faiss.IndexRefineFlat(faiss_index, faiss.swig_ptr(unit_vectors)),
        index_spec["levels"][0][2],
    )
    rerank_depths = rerank_depth * 0.7, rerank_depth, rerank_depth * 1.5
    print_row(
        "faiss, kinvec's index",
        *time_faiss_index(
            refined_index,
            unit_vectors,
            query_rows,
            expected_neighbors,
            recall - 0.003,
            rerank_depths,
        ),
    )


def time_clustered_index():
    """Time approximate search on 2,000,000 x 64 clustered vectors at a recall of 0.95."""
    compare_approximate_search(generate_clustered_vectors)


def time_word_index():
    """Time approximate search on 2,000,000 x 64 mixtures of word vectors at a recall of 0.95."""
    compare_approximate_search(generate_word_vectors)


def time_random_index():
    """Time approximate search on 2,000,000 x 64 random vectors at a recall of 0.95."""
    compare_approximate_search(generate_random_vectors)


def measure_quantization():
    """Print the file size and quantization error of 100-dimensional Wikipedia word vectors."""
    model = kinvec.Model(range(len(train_word_vectors(100))), train_word_vectors(100))
    for storage_type in "float32", "float16", "int8":
        quantized_model = save_and_load(kinvec.index(model, None, storage_type))
        print_row(
            storage_type,
            Path("model.kinvec").stat().st_size / 1e6,
            quantized_model.info.get("storage"),
        )


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        [
            time_exact_search,
            time_clustered_index,
            time_word_index,
            time_random_index,
            measure_quantization,
        ],
    )
