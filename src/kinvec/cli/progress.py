"""Displays training progress: a progress bar on a terminal, and log lines otherwise."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kinvec.cli.output import print_diagnostic
from kinvec.training.loop import Progress, ProgressCallback

_LOG_INTERVAL_SECONDS = 10  # the minimum interval between log lines within one epoch


class _ProgressFormatter:
    """Formats progress reports, with the throughput since the start of the current stage."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._previous_report = Progress(0)
        self._stage_start_time = time.perf_counter()
        self._stage_start_count = 0  # nonzero when a run resumes from a checkpoint

    def format_report(self, report: Progress) -> tuple[str, str]:
        """Return the stage name and the statistics of `report`."""
        throughput, unit = self._update_throughput(report), self._unit
        if throughput >= 1e5:
            throughput_text = f"{throughput / 1e6:.1f}M {unit}/s"
        else:
            throughput_text = f"{throughput:,.0f} {unit}/s"
        if report.total is None:
            stage_name = "Sampling random walks" if unit == "steps" else "Reading"
            return stage_name, f"{report.done:,} {unit}, {throughput_text}"
        if report.trial == "ranker" and not report.epoch:
            return "Training ranker", f"{report.done:,} trees"
        if report.trial:  # a trial may stop early, so it has no time estimate
            return f"Validating {report.trial}", f"epoch {report.epoch}, {throughput_text}"
        statistic_fields = [] if report.loss is None else [f"loss {report.loss:.4f}"]
        if throughput:
            remaining_minutes, remaining_seconds = divmod(
                round((report.total - report.done) / throughput), 60
            )
            statistic_fields += [
                throughput_text,
                f"{remaining_minutes}:{remaining_seconds:02} remaining",
            ]
        stage_name = f"Epoch {report.epoch}/{report.epochs}" if report.epochs else "Encoding"
        return stage_name, ", ".join(statistic_fields)

    def _update_throughput(self, report: Progress) -> float:
        """Return the units per second, restarting the measurement if `report` starts a stage."""
        previous_report, self._previous_report = self._previous_report, report
        if (
            report.done < previous_report.done
            or report.total != previous_report.total
            or report.trial != previous_report.trial
        ):
            self._stage_start_time, self._stage_start_count = time.perf_counter(), report.done
        elapsed_seconds = max(time.perf_counter() - self._stage_start_time, 1e-6)
        return (report.done - self._stage_start_count) / elapsed_seconds


@contextmanager
def display_progress(
    unit: str, quiet: bool = False, log_epochs: bool = True
) -> Iterator[ProgressCallback | None]:
    """Yield a callback that displays progress in `unit`, or None if `quiet`.

    Without `log_epochs`, only a terminal's transient progress bar is displayed.
    """
    is_terminal = sys.stderr.isatty()
    if quiet or not (log_epochs or is_terminal):
        yield None
    elif is_terminal:
        with _display_progress_bar(_ProgressFormatter(unit), log_epochs) as callback:
            yield callback
    else:
        yield _create_log_callback(_ProgressFormatter(unit))


def _create_log_callback(formatter: _ProgressFormatter) -> ProgressCallback:
    last_log_time = time.perf_counter()

    def log_report(report: Progress) -> None:
        nonlocal last_log_time
        stage_name, statistics_text = formatter.format_report(report)
        if report.loss is not None or time.perf_counter() - last_log_time > _LOG_INTERVAL_SECONDS:
            print_diagnostic(f"{stage_name}: {statistics_text}")
            last_log_time = time.perf_counter()

    return log_report


@contextmanager
def _display_progress_bar(
    formatter: _ProgressFormatter, log_epochs: bool
) -> Iterator[ProgressCallback]:
    import rich.console
    import rich.progress

    columns = "{task.description}", rich.progress.BarColumn(), "{task.fields[statistics]}"
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True) as progress_bar:
        task_id = progress_bar.add_task("Reading", total=None, statistics="")

        def update_bar(report: Progress) -> None:
            stage_name, statistics_text = formatter.format_report(report)
            progress_bar.update(
                task_id,
                description=stage_name,
                completed=report.done,
                total=report.total,
                statistics=statistics_text,
            )
            if log_epochs and report.loss is not None:
                print_diagnostic(f"{stage_name}: loss {report.loss:.4f}")

        yield update_bar
