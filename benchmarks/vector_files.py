"""Vector files and queries against gensim: gensim's time, kinvec's, and their ratio."""

from functools import cache, partial

import numpy as np
from harness import (
    KINVEC_COMMAND,
    get_gensim_python,
    import_in_gensim_process,
    measure_process,
    measure_seconds,
    print_row,
    run_benchmarks,
)

import kinvec

GENSIM_QUERY_SCRIPT = "import sys; from gensim.models import KeyedVectors as K; "
GENSIM_QUERY_SCRIPT += "print(K.load(sys.argv[1], mmap='r').most_similar('word7'))"


@cache
def create_models(key_count):
    keys = [f"word{index}" for index in range(key_count)]
    matrix = np.random.default_rng(0).normal(0, 0.3, (key_count, 100)).astype(np.float32)
    gensim_vectors = import_in_gensim_process("gensim").models.KeyedVectors(100)
    gensim_vectors.add_vectors(keys, matrix)
    return gensim_vectors, kinvec.Model(keys, matrix)


def print_comparison(name, gensim_seconds, kinvec_seconds):
    print_row(
        name,
        f"{gensim_seconds:.3g} s",
        f"{kinvec_seconds:.3g} s",
        f"{gensim_seconds / kinvec_seconds:.1f}x",
    )


def time_file_formats():
    """Time writing and reading 400,000 x 100 vectors, excluding process startup."""
    gensim_vectors, model = create_models(400_000)
    measure_gensim_seconds = import_in_gensim_process("harness").measure_seconds
    for file_name, is_binary in [("text.txt", False), ("binary.bin", True)]:
        write_seconds = measure_gensim_seconds(
            partial(gensim_vectors.save_word2vec_format, file_name, binary=is_binary)
        )
        print_comparison(
            f"write {file_name}",
            write_seconds,
            measure_seconds(lambda path=file_name: kinvec.export(model, "o" + path), 3),
        )
        read_seconds = measure_gensim_seconds(
            partial(gensim_vectors.load_word2vec_format, file_name, binary=is_binary)
        )
        print_comparison(
            f"read {file_name}",
            read_seconds,
            measure_seconds(lambda path=file_name: kinvec.load(path), 3),
        )


def time_one_off_queries():
    """Time a process that runs one query, including its startup."""
    for key_count in (8_000, 70_000, 400_000):
        gensim_vectors, model = create_models(key_count)
        gensim_vectors.save("gensim.kv")
        model.save("model.kinvec")
        print_comparison(
            f"{key_count:,} keys, process",
            measure_process(
                get_gensim_python(), "-c", GENSIM_QUERY_SCRIPT, "gensim.kv", repeat_count=9
            ).seconds,
            measure_process(
                *KINVEC_COMMAND, "similar", "model.kinvec", "word7", repeat_count=9
            ).seconds,
        )


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_file_formats, time_one_off_queries])
