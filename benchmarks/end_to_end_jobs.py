"""The jobs of end_to_end.py. To time one: end_to_end_jobs.py kinvec|baseline|serve NAME [PORT]"""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import end_to_end_baselines


class Job(NamedTuple):
    """A job's CLI arguments, URL, and `create_call(kinvec, model)`, which returns a callable."""

    command: str | None
    create_call: Callable
    url: str | None = None


def _create_table_job(kinvec, _):
    import numpy as np

    ids, table = np.load("ids.npy"), kinvec.Table(32, optimizer="adagrad")
    gradients = np.ones((len(ids), 32), np.float32)
    return lambda: (table.lookup(ids), table.update(ids, gradients))


def _run_encode_command(kinvec, _):
    from kinvec.cli.main import main

    main(JOBS["encode_features"].command.split())  # no Python function both fits and writes


def _create_job(run_job):
    return lambda kinvec, model: lambda: run_job(kinvec, model)


TEXT_SETTINGS = {"dim": 100, "window": 5, "epochs": 3, "min_count": 2, "sample": 0.001}
GRAPH_SETTINGS = {"dim": 128, "walks": 5, "walk_length": 20, "epochs": 1, "sample": 0.001}
ALS_SETTINGS = {"method": "als", "dim": 64, "epochs": 10, "repeats": False}
QUERY_KEYS = list(map(str, range(1000)))


def _format_flags(settings):
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())


# Each job's input files are written by earlier jobs.
JOBS = {
    "train_text": Job(
        f"train text text.txt -o words.kinvec {_format_flags(TEXT_SETTINGS)}",
        _create_job(lambda package, _: package.train_text("text.txt", **TEXT_SETTINGS).save("out")),
    ),
    "update_text": Job(
        "update words.kinvec more.txt --epochs 3 -o updated.kinvec",
        _create_job(
            lambda package, _: package.update("words.kinvec", "more.txt", epochs=3).save("out")
        ),
    ),
    "align_models": Job(
        "align updated.kinvec words.kinvec",
        _create_job(lambda package, model: package.align(model, "words.kinvec")),
    ),
    "train_log": Job(
        "train log log.csv -o shop.kinvec --method als --dim 64 --epochs 10 --no-repeats",
        _create_job(lambda package, _: package.train_log("log.csv", **ALS_SETTINGS).save("out")),
    ),
    "evaluate_log": Job(
        "evaluate log.csv --method als --dim 64",
        _create_job(lambda package, _: package.evaluate("log.csv", method="als", dim=64)),
    ),
    "train_graph": Job(
        f"train graph edges.csv -o out {_format_flags(GRAPH_SETTINGS)}",
        _create_job(
            lambda package, _: package.train_graph("edges.csv", **GRAPH_SETTINGS).save("out")
        ),
    ),
    "train_catalog": Job(
        "train catalog items.csv --id id --text text -o items.kinvec",
        _create_job(
            lambda package, _: package.train_catalog("items.csv", id="id", text="text").save("out")
        ),
    ),
    "search_text": Job(
        "similar items.kinvec --text w20,w31,w42",
        _create_job(lambda _, model: model.similar(text="w20 w31 w42")),
        "/similar?text=w20+w31+w42",
    ),
    "train_images": Job(
        "train images photos -o photos.kinvec",
        _create_job(lambda package, _: package.train_images("photos").save("out")),
    ),
    "search_image": Job(
        "similar photos.kinvec --image photos/0.jpg",
        _create_job(lambda _, model: model.similar(image="photos/0.jpg")),
    ),
    "blend_models": Job(
        "blend words.kinvec updated.kinvec -o out",
        _create_job(
            lambda package, _: package.blend(["words.kinvec", "updated.kinvec"]).save("out")
        ),
    ),
    "segment_text": Job(
        "segment chinese.txt -o out.txt",
        _create_job(lambda package, _: list(package.segment("chinese.txt"))),
    ),
    "encode_features": Job(
        "encode log.csv --drop time --large one-hot -o out.npz",
        _create_job(_run_encode_command),
    ),
    "step_table": Job(None, _create_table_job),
    "read_vectors": Job(
        "export vectors.bin vectors.kinvec",
        _create_job(lambda package, _: package.load("vectors.bin").save("out")),
    ),
    "export_vectors": Job(
        "export vectors.kinvec out.txt",
        _create_job(lambda package, model: package.export(model, "out.txt")),
    ),
    "build_index": Job(
        "index vectors.kinvec -o out",
        _create_job(lambda package, model: package.index(model).save("out")),
    ),
    "plot_map": Job(
        "plot words.kinvec --method pca -o out.png",
        _create_job(lambda package, model: package.plot(model, path="out.png", method="pca")),
    ),
    "build_explorer": Job(
        "explore words.kinvec --method pca -o out.html",
        _create_job(lambda package, model: package.explore(model, "out.html", method="pca")),
    ),
    "find_similar": Job(
        "similar vectors.kinvec 7",
        _create_job(lambda _, model: model.similar("7")),
        "/similar?key=7",
    ),
    "solve_analogy": Job(
        "analogy vectors.kinvec --plus 7 --plus 8 --minus 9",
        _create_job(lambda _, model: model.analogy(["7", "8"], ["9"])),
        "/analogy?plus=7&plus=8&minus=9",
    ),
    "compute_similarity": Job(
        "similarity vectors.kinvec 7 8",
        _create_job(lambda _, model: model.similarity("7", "8")),
        "/similarity?a=7&b=8",
    ),
    "find_similar_batch": Job(
        "similar vectors.kinvec --keys keys.txt -o out.csv",
        _create_job(lambda package, model: package.export_similar(model, "out.csv", QUERY_KEYS)),
    ),
    "recommend_user": Job(
        "recommend shop.kinvec --user u7",
        _create_job(lambda _, model: model.recommend("u7")),
        "/recommend?user=u7",
    ),
    "recommend_history": Job(
        "recommend shop.kinvec --history i7 --history i8",
        _create_job(lambda _, model: model.recommend(history=["i7", "i8"])),
        "/recommend?history=i7&history=i8",
    ),
    "recommend_all": Job(
        "recommend shop.kinvec --all -o out.parquet",
        _create_job(lambda package, model: package.export_recommended(model, "out.parquet")),
    ),
    "find_cooccurring": Job(
        "together shop.kinvec i7",
        _create_job(lambda _, model: model.together("i7")),
        "/together?key=i7",
    ),
}


def get_model_path(name):
    """Return the model file that job `name` opens, or None."""
    first_argument = (JOBS[name].command or "none none").split()[1]
    return first_argument if first_argument.endswith(".kinvec") else None


def time_warm_call(run_job, min_call_count=1):
    """Return the median warm latency of `run_job`; print the end timestamp of its first call."""
    start_time, call_durations, remaining_restarts = time.perf_counter(), [], 2
    while len(call_durations) < min_call_count or time.perf_counter() - start_time < (
        1 if len(call_durations) > 2 else 3
    ):
        call_start_time = time.perf_counter()
        run_job()
        call_durations.append(time.perf_counter() - call_start_time)
        if len(call_durations) == 1:
            print("first:", time.time(), flush=True)
        elif (
            call_durations[-1] > max(3 * call_durations[-2], 0.3) and remaining_restarts
        ):  # one-off setup
            start_time, call_durations, remaining_restarts = (
                time.perf_counter(),
                call_durations[-1:],
                remaining_restarts - 1,
            )
    warm_durations = sorted(call_durations[len(call_durations) // 2 :])
    return warm_durations[(len(warm_durations) - 1) // 2]


def _serve_job(run_job, port):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.get("/{endpoint}")
    async def handle_request(endpoint: str):
        return {"hits": str(run_job())}

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    role, name = sys.argv[1:3]
    if role == "kinvec":
        import kinvec

        run_job = JOBS[name].create_call(
            kinvec, get_model_path(name) and kinvec.load(get_model_path(name))
        )
        print(time_warm_call(run_job, 2))  # the first call may compile
    elif role == "baseline":
        print(time_warm_call(getattr(end_to_end_baselines, name)()))
    else:
        _serve_job(getattr(end_to_end_baselines, name)(), int(sys.argv[3]))
