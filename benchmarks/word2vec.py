"""word2vec training against gensim, timed end to end from corpus file to saved model."""

import gzip
import lzma
import random
from functools import cache
from pathlib import Path

from harness import (
    BENCHMARK_DIRECTORY,
    DATA_DIRECTORY,
    KINVEC_COMMAND,
    THREAD_COUNT,
    ProcessCost,
    format_flags,
    get_gensim_python,
    import_in_gensim_process,
    measure_process,
    print_row,
    run_benchmarks,
)

import kinvec

STANDARD_SETTINGS = {
    "dim": 100,
    "window": 5,
    "negative": 5,
    "sample": 0.001,
    "min_count": 5,
    "lr": 0.025,
}
STANDARD_SETTINGS |= {"epochs": 5}
METHODS = ("skipgram", "cbow")
JOURNEY_PATH = DATA_DIRECTORY / "text/journey_to_the_west.txt"


@cache
def write_wikipedia():
    Path("wiki.txt").write_bytes(
        lzma.decompress((DATA_DIRECTORY / "text/enwiki_17m.txt.xz").read_bytes())
    )
    train_kinvec(JOURNEY_PATH, {"epochs": 1})  # warms the kernel cache
    return Path("wiki.txt")


@cache
def write_three_kingdoms():
    compressed_bytes = (DATA_DIRECTORY / "text/three_kingdoms.txt.gz").read_bytes()
    Path("kingdoms.txt").write_bytes(gzip.decompress(compressed_bytes))
    return Path("kingdoms.txt")


def train_kinvec(text_path, settings, **options) -> tuple[ProcessCost, kinvec.Model]:
    arguments = format_flags({"threads": THREAD_COUNT} | settings)
    process_cost = measure_process(
        *KINVEC_COMMAND, "train", "text", text_path, "-o", "model.kinvec", *arguments, **options
    )
    return process_cost, kinvec.load("model.kinvec")


def train_gensim(
    text_path, settings, input_mode="corpus_file", **options
) -> tuple[ProcessCost, kinvec.Model]:
    arguments = format_flags({"threads": THREAD_COUNT} | settings)
    process_cost = measure_process(
        get_gensim_python(),
        BENCHMARK_DIRECTORY / "gensim_word2vec.py",
        input_mode,
        text_path,
        "model.gensim",
        *arguments,
        **options,
    )
    vectors = import_in_gensim_process("gensim").models.Word2Vec.load("model.gensim").wv
    return process_cost, kinvec.Model(vectors.index_to_key, vectors.vectors)


def evaluate_english(model):
    analogy_result = kinvec.evaluate_analogies(
        model, DATA_DIRECTORY / "eval/questions-words.txt", top=30_000
    )
    pair_paths = (DATA_DIRECTORY / "eval" / path for path in ("wordsim353.tsv", "simlex999.txt"))
    return analogy_result.accuracy, *(
        kinvec.evaluate_pairs(model, path).spearman for path in pair_paths
    )


def print_english_scores(name, process_cost, model):
    print_row(
        name,
        f"{process_cost.seconds:.1f} s",
        f"{process_cost.megabytes:.0f} MB",
        *evaluate_english(model),
    )


def compute_mean_cosine(model):
    unit_vectors = model.matrix[:2000] * model.inverse_norms[:2000, None]
    return float(
        ((unit_vectors @ unit_vectors.T).sum() - len(unit_vectors))
        / (len(unit_vectors) ** 2 - len(unit_vectors))
    )


def time_standard():
    """Print time, memory, analogy accuracy, and WS353 and SimLex correlations on Wikipedia."""
    for method in METHODS:
        settings = STANDARD_SETTINGS | {"method": method}
        for input_mode in ("corpus_file", "iterable"):
            print_english_scores(
                f"gensim {method}, {input_mode}",
                *train_gensim(write_wikipedia(), settings, input_mode),
            )
        print_english_scores(
            f"kinvec {method}", *train_kinvec(write_wikipedia(), settings, repeat_count=3)
        )
    print_english_scores("kinvec, no flags", *train_kinvec(write_wikipedia(), {}))


def time_variants():
    """Time `STANDARD_SETTINGS` with one hyperparameter or the sentence length varied."""
    tokens, rng, token_offset = (
        write_wikipedia().read_text(encoding="utf-8").split(),
        random.Random(0),
        0,
    )
    with Path("short.txt").open("w", encoding="utf-8") as file:
        while token_offset < len(tokens):
            print(
                *tokens[token_offset : (token_offset := token_offset + rng.randint(3, 8))],
                file=file,
            )
    del tokens
    corpora_and_overrides = [
        (write_wikipedia(), overrides)
        for overrides in ({"dim": 32}, {"dim": 300}, {"negative": 15})
    ]
    for text_path, overrides in [*corpora_and_overrides, ("short.txt", {})]:
        for method in METHODS:
            for train_model in (train_gensim, train_kinvec):
                result = train_model(text_path, STANDARD_SETTINGS | {"method": method} | overrides)
                print_english_scores(
                    f"{train_model.__name__} {method} {overrides or 'short lines'}", *result
                )


def time_scaling():
    """Time kinvec on one thread, without AVX-512, and on a corpus of ten times the size."""
    avx2_environment = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    }
    train_kinvec(JOURNEY_PATH, {"epochs": 1}, env=avx2_environment)
    for method in METHODS:
        settings = STANDARD_SETTINGS | {"method": method}
        print_english_scores(
            f"{method}, 1 thread", *train_kinvec(write_wikipedia(), settings | {"threads": 1})
        )
        print_english_scores(f"{method}, 2 threads", *train_kinvec(write_wikipedia(), settings))
        print_english_scores(
            f"{method}, 2 threads, AVX2",
            *train_kinvec(write_wikipedia(), settings, env=avx2_environment),
        )
    Path("tenfold.txt").write_bytes(write_wikipedia().read_bytes() * 10)
    tenfold_settings = STANDARD_SETTINGS | {"method": "cbow", "epochs": 1, "min_count": 50}
    print_english_scores(
        "cbow, ten times the text, one epoch", *train_kinvec("tenfold.txt", tenfold_settings)
    )


def time_chinese():
    """Print time and mean cosine on unsegmented novels, for default and standard settings."""
    train_kinvec(JOURNEY_PATH, {"epochs": 1})
    for text_path, encoding in [(JOURNEY_PATH, "gb18030"), (write_three_kingdoms(), "utf-8")]:
        for name, settings in [
            ("no flags", {}),
            ("skipgram", STANDARD_SETTINGS | {"method": "skipgram"}),
        ]:
            for train_model, options in [
                (train_gensim, {"input_mode": encoding}),
                (train_kinvec, {}),
            ]:
                process_cost, model = train_model(text_path, settings, repeat_count=3, **options)
                print_row(
                    text_path.name,
                    name,
                    train_model.__name__,
                    f"{process_cost.seconds:.2f} s",
                    compute_mean_cosine(model),
                )


def rank_aliases():
    """Print the neighbor ranks of two character aliases, and two cosine similarities of 孙悟空."""
    for seed in range(1, 6):
        model = kinvec.train_text(JOURNEY_PATH, seed=seed, threads=THREAD_COUNT)
        alias_pairs = [("唐僧", "三藏"), ("沙僧", "沙和尚")]
        alias_ranks = [
            1 + model.similar(name, len(model)).keys.index(alias) for name, alias in alias_pairs
        ]
        print_row(
            seed, *alias_ranks, *(model.similarity("孙悟空", key) for key in ("孙行者", "猪八戒"))
        )


def time_compilation():
    """Time one epoch with a cold kernel cache, and then with a warm cache."""
    for name in ("first", "second"):
        process_cost, _ = train_kinvec(
            JOURNEY_PATH, {"epochs": 1}, env={"NUMBA_CACHE_DIR": "compiled"}
        )
        print_row(name, f"{process_cost.seconds:.1f} s")


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        [time_standard, time_variants, time_scaling, time_chinese, rank_aliases, time_compilation],
    )
