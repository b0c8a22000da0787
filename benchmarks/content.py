"""Catalog and image models, against jieba, scikit-learn and transformers."""

import gzip
import lzma
import re
import subprocess
import sys

import numpy as np
import polars as pl
from end_to_end_baselines import create_image_encoder
from harness import (
    BENCHMARK_DIRECTORY,
    DATA_DIRECTORY,
    KINVEC_COMMAND,
    THREAD_COUNT,
    measure_process,
    measure_seconds,
    print_row,
    run_benchmarks,
)

import kinvec

DOUBAN_PATH = DATA_DIRECTORY / "catalogs/douban_movies.csv"
GALLERY_DIRECTORY = DATA_DIRECTORY / "images/gallery"
QUERY_PATHS = sorted((DATA_DIRECTORY / "images/queries").glob("*/*"))


def measure_genre_overlap():
    """Print the mean Jaccard similarity of each Douban film's genres with its top-10 neighbors'."""
    film_table = pl.read_csv(DOUBAN_PATH, infer_schema=False).drop_nulls(["summary", "type"])
    genres_by_id = {
        key: set(genre_text.split(",")) for key, genre_text in film_table["id", "type"].iter_rows()
    }
    for method in ("tfidf", "lsa", "lda", "words", "encoder"):
        models = []
        options = {"id": "id", "text": "summary", "method": method, "threads": THREAD_COUNT}
        duration_seconds = measure_seconds(
            lambda trained_models=models, training_options=options: trained_models.append(
                kinvec.train_catalog(film_table, **training_options)
            )
        )
        genres_and_hits = zip(
            genres_by_id.values(), models[0].similar_many(genres_by_id), strict=True
        )
        jaccard_similarities = [
            len(genre_set & genres_by_id[k]) / len(genre_set | genres_by_id[k])
            for genre_set, hits in genres_and_hits
            for k in hits.keys
        ]
        print_row(method, f"{np.mean(jaccard_similarities):.4f}", f"{duration_seconds:.1f} s")


def _generate_documents(language):
    if language == "english":
        lines = (
            lzma.decompress((DATA_DIRECTORY / "text/enwiki_17m.txt.xz").read_bytes())
            .decode()
            .split("\n")
        )
        return [line for line in lines if len(line) > 200][:100_000]
    chinese_text = "".join(pl.read_csv(DOUBAN_PATH, infer_schema=False)["summary"].drop_nulls())
    chinese_text += gzip.decompress(
        (DATA_DIRECTORY / "text/three_kingdoms.txt.gz").read_bytes()
    ).decode()[:200_000]
    clauses = re.findall(r"[^，。\s]{4,60}[，。]", chinese_text)
    clause_indices = np.random.default_rng(0).integers(len(clauses), size=(100_000, 12))
    return [
        "".join(clauses[i] for i in document_clause_indices)
        for document_clause_indices in clause_indices
    ]


def time_all_neighbors():
    """Time the processes that compute top-10 neighbors for a CSV file of 100,000 documents."""
    for language in ("english", "chinese"):
        pl.DataFrame({"text": _generate_documents(language)}).with_row_index("id").write_csv(
            "in.csv"
        )
        baseline_command = [
            sys.executable,
            BENCHMARK_DIRECTORY / "sklearn_tfidf.py",
            "in.csv",
            language,
            "0.1",
        ]
        baseline_seconds = float(
            subprocess.run(baseline_command, capture_output=True, check=True).stdout
        )
        for variant_name, extra_flags in {
            "no flags": [],
            "words alone": ["--ngrams=1", "--no-characters"],
        }.items():
            process_costs = [
                measure_process(
                    *KINVEC_COMMAND, "train", "catalog", "in.csv", "-o", "m", *extra_flags
                ),
                measure_process(*KINVEC_COMMAND, "similar", "m", "--all", "-o", "out.csv"),
            ]
            kinvec_seconds, peak_megabytes = (
                sum(process_cost.seconds for process_cost in process_costs),
                max(process_cost.megabytes for process_cost in process_costs),
            )
            durations_text = " + ".join(
                f"{process_cost.seconds:.1f}" for process_cost in process_costs
            )
            print_row(
                language,
                variant_name,
                f"{baseline_seconds:.0f} s",
                f"{durations_text} s",
                f"{baseline_seconds / kinvec_seconds:.1f}x",
                f"{peak_megabytes:.0f} MB",
            )


def _compute_accuracy(rankings):
    query_rankings = list(zip(QUERY_PATHS, rankings, strict=True))
    return [
        np.mean([path.parent.name in product_names[:k] for path, product_names in query_rankings])
        for k in (1, 5)
    ]


def measure_image_search():
    """Print images per second, top-1 and top-5 accuracy, and product verification error rates."""
    import torch

    torch.set_num_threads(THREAD_COUNT)
    embed_images, gallery_paths, results = (
        create_image_encoder(),
        sorted(GALLERY_DIRECTORY.glob("*/*")),
        [],
    )
    baseline_seconds = measure_seconds(lambda: results.append(embed_images(gallery_paths)))
    sorted_indices = (embed_images(QUERY_PATHS) @ results[0].T).argsort(descending=True)
    rankings = [
        list(dict.fromkeys(gallery_paths[i].parent.name for i in gallery_order))
        for gallery_order in sorted_indices
    ]
    print_row(
        "transformers", f"{len(gallery_paths) / baseline_seconds:.1f}", *_compute_accuracy(rankings)
    )
    kinvec.train_images(QUERY_PATHS[0].parent)  # excludes encoder loading from the timing
    kinvec_seconds = measure_seconds(
        lambda: results.append(kinvec.train_images(GALLERY_DIRECTORY, threads=THREAD_COUNT))
    )
    model = results[1]
    rankings = [hits.labels for hits in model.similar_many(images=QUERY_PATHS, k=5)]
    print_row(
        "kinvec",
        f"{len(gallery_paths) / kinvec_seconds:.1f} ({baseline_seconds / kinvec_seconds:.1f}x)",
        *_compute_accuracy(rankings),
    )

    product_names, rng = (
        sorted({path.parent.name for path in QUERY_PATHS}),
        np.random.default_rng(0),
    )
    frame_sets = {"one frame": [[path] for path in QUERY_PATHS]}
    frame_sets["two frames"] = [
        [p for p in QUERY_PATHS if p.parent.name == name] for name in product_names
    ]
    for name, frame_lists in frame_sets.items():
        error_flags = []
        for frames in frame_lists:
            true_product = frames[0].parent.name
            negative_product = rng.choice(
                [product for product in product_names if product != true_product]
            )
            positive_result = kinvec.check(model, true_product, frames)
            negative_results = (
                kinvec.check(model, product, frames)
                for product in (negative_product, positive_result.rival)
            )
            error_flags.append(
                [
                    not positive_result.match,
                    *(negative_result.match for negative_result in negative_results),
                ]
            )
        print_row(
            f"{name}: false reject rate; false accept rates of a random and the hardest negative",
            *np.mean(error_flags, axis=0),
        )


if __name__ == "__main__":
    run_benchmarks(__doc__, [measure_genre_overlap, time_all_neighbors, measure_image_search])
