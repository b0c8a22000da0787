"""The explorer page at 50,000 points: build time, and frame times in Chromium."""

import shutil
import time
from pathlib import Path

import numpy as np
from harness import KINVEC_COMMAND, measure_process, print_row, run_benchmarks
from playwright.sync_api import sync_playwright

import kinvec

POINT_COUNT, DIM = 50_000, 100

# Dispatches one input event per frame, and returns each frame's duration.
FRAME_TIMING_SCRIPT = """async (gesture) => {
  const area = document.querySelector(".nsewdrag"), times = [];
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const getEventInit = (i) =>
    ({ bubbles: true, cancelable: true, clientX: 400 + 2 * i, clientY: 350 + i });
  const dispatch = (EventClass, name, i, options) =>
    area.dispatchEvent(new EventClass(name, { ...getEventInit(i), ...options }));
  if (gesture === "drag") dispatch(MouseEvent, "mousedown", 0, { buttons: 1 });
  for (let i = 0, last = (await waitForFrame(), performance.now()); i < 90; i++) {
    if (gesture === "drag") dispatch(MouseEvent, "mousemove", i, { buttons: 1 });
    if (gesture === "hover") dispatch(PointerEvent, "pointermove", i);
    if (gesture === "zoom") dispatch(WheelEvent, "wheel", 0, { deltaY: i < 45 ? -10 : 10 });
    await waitForFrame();
    times.push(-last + (last = performance.now()));
  }
  if (gesture === "drag") dispatch(MouseEvent, "mouseup", 89);
  return times;
}"""
QUERY_TIMING_SCRIPT = """async (key) => {
  const startTime = performance.now();
  document.getElementById("search").value = key;
  document.getElementById("search-form").requestSubmit();
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - startTime;
}"""


def write_clustered_model() -> None:
    """Write a model of 500 clusters in 20 superclusters."""
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(20, DIM))[rng.integers(20, size=500)] + rng.normal(size=(500, DIM))
    vectors = centroids[rng.integers(500, size=POINT_COUNT)] + rng.normal(size=(POINT_COUNT, DIM))
    kinvec.Model([f"key{i}" for i in range(POINT_COUNT)], vectors).save("model.kinvec")


def time_page_build() -> None:
    """Print the duration, peak memory and output size of the `kinvec explore` process."""
    write_clustered_model()
    print_row("method", "seconds", "peak MB", "page MB")
    for method in ("pca", "tsne"):
        process_cost = measure_process(
            *KINVEC_COMMAND, "explore", "model.kinvec", "-o", "map.html", "--method", method
        )
        print_row(
            method,
            process_cost.seconds,
            round(process_cost.megabytes),
            Path("map.html").stat().st_size / 1e6,
        )


def time_page_interaction() -> None:
    """Time page loading and interaction in a 1,360 x 820 viewport, in milliseconds."""
    if not Path("map.html").exists():
        write_clustered_model()
        kinvec.explore("model.kinvec", "map.html")
    measure_in_browser(Path("map.html"))


def measure_in_browser(path: Path) -> None:
    """Time loading, panning, zooming, hovering and querying the page at `path`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 820})
        start_time = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.evaluate("kinvec.ready.then(() => new Promise(requestAnimationFrame))")
        print_row("what", "median", "95th percentile", "frames/s")
        print_row("open", round(1000 * (time.perf_counter() - start_time)), "", "")
        for gesture in ("drag", "zoom", "hover"):
            page.wait_for_timeout(500)
            latencies_ms = page.evaluate(FRAME_TIMING_SCRIPT, gesture)
            print_row(
                gesture,
                *np.percentile(latencies_ms, [50, 95]).round().astype(int),
                round(1000 / np.mean(latencies_ms)),
            )
        latencies_ms = [page.evaluate(QUERY_TIMING_SCRIPT, f"key{i}") for i in range(20)]
        print_row(
            "query to rendered result",
            *np.percentile(latencies_ms, [50, 95]).round().astype(int),
            "",
        )


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_page_build, time_page_interaction])
