"""Fuzz the file readers with atheris, which must be installed, with kernel bounds checks enabled.

python -m tests.fuzz bytes -max_total_time=300        # arbitrary bytes as a vector file or model
python -m tests.fuzz arrays -max_total_time=300       # well-formed files with corrupt content
python -m tests.fuzz phrases -max_total_time=300      # saved Phrases with corrupt content
python -m tests.fuzz checkpoints -max_total_time=300  # checkpoints with corrupt content
"""

import logging
import os
import pkgutil
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import atheris

from tests.support.paths import FIXTURE_DIRECTORY

os.environ["NUMBA_BOUNDSCHECK"] = "1"
for module in pkgutil.iter_modules(import_module("kinvec.kernels").__path__, "kinvec.kernels."):
    import_module(module.name)  # before instrumentation, which Numba cannot compile
with atheris.instrument_imports(include=["kinvec"]):
    import kinvec.formats.vector_reader
    import kinvec.model.recommender
    import kinvec.training.checkpoint  # noqa: F401
    from tests.support import corruption


def fuzz_raw_bytes(target_path, fuzz_input):
    target_path.write_bytes(fuzz_input)
    corruption.collect_results(target_path)


def fuzz_stored_content(source_paths, target_path, fuzz_input):
    data_provider = atheris.FuzzedDataProvider(fuzz_input)

    def draw_index(choice_count):
        return data_provider.ConsumeIntInRange(0, choice_count - 1)

    source_path = source_paths[draw_index(len(source_paths))]
    corruption.write_corrupted_copy(source_path, target_path, draw_index)
    corruption.collect_results(target_path, corruption.get_file_kind(source_path))


def list_source_paths(mode, work_directory):
    if mode == "checkpoints":
        methods = corruption.CHECKPOINTED_METHODS
        return [corruption.create_checkpoint(method, work_directory) for method in methods]
    paths = corruption.STORED_FILES
    phrase_paths = [path for path in paths if corruption.get_file_kind(path) == "phrases"]
    return {"bytes": paths, "arrays": paths, "phrases": phrase_paths}[mode]


def run_fuzzer(mode, *user_flags):
    logging.disable()
    work_directory = Path(tempfile.mkdtemp(prefix="kinvec-fuzz-"))
    target_path, corpus_directory = work_directory / "file", work_directory / "seeds"
    corpus_directory.mkdir()
    source_paths = list_source_paths(mode, work_directory)
    for path in source_paths:  # compiles the kernels before the per-input timeout applies
        target_path.write_bytes(path.read_bytes())
        corruption.collect_results(target_path, corruption.get_file_kind(path))
    fuzzer_flags = ["-rss_limit_mb=2048", "-timeout=30", "-len_control=0"]
    fuzzer_flags.append(f"-artifact_prefix={work_directory}/")
    if mode == "bytes":
        corruption.write_vector_files(corpus_directory)
        model_bytes = (FIXTURE_DIRECTORY / "format-1.kinvec").read_bytes()
        (corpus_directory / "model").write_bytes(model_bytes)
        fuzzer_flags.append("-max_len=4096")
        fuzz_target = partial(fuzz_raw_bytes, target_path)
    else:
        fuzzer_flags.append("-max_len=32")
        fuzz_target = partial(fuzz_stored_content, source_paths, target_path)
    atheris.Setup([sys.argv[0], *fuzzer_flags, *user_flags, str(corpus_directory)], fuzz_target)
    atheris.Fuzz()


if __name__ == "__main__":
    run_fuzzer(*sys.argv[1:])
