"""The epoch loop of word2vec over an encoded corpus."""

import math
from dataclasses import asdict
from functools import partial

import numpy as np

from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.algorithms.word2vec.trainer import Word2VecResult, Word2VecTrainer
from kinvec.data.corpus import Corpus
from kinvec.errors import InputError
from kinvec.kernels.word2vec import EpochSchedule
from kinvec.training.loop import ProgressCallback, TrainingCallback, TrainingLoop, TrainingState
from kinvec.typing import Array, Float64Array, Int64Array

# A corpus with more spans is shuffled in runs of consecutive spans, for sequential disk reads.
_MAX_RUN_COUNT = 1 << 16


def train_word2vec(
    trainer: Word2VecTrainer,
    progress: ProgressCallback | None,
    shuffle_offsets: Int64Array | None = None,
    callback: TrainingCallback | None = None,
) -> Word2VecResult:
    """Train on the whole corpus, with its spans in a new random order in each epoch.

    The tokens between consecutive `shuffle_offsets` are shuffled in place before each epoch.
    """
    corpus, config, rng = trainer.corpus, trainer.config, trainer.rng
    spans_per_run = math.ceil(trainer.span_count / _MAX_RUN_COUNT)
    run_count = math.ceil(trainer.span_count / spans_per_run)
    span_counter = np.zeros(1, np.int64)
    learning_rates = np.linspace(1, trainer.final_lr_fraction, config.epochs + 1) * config.lr
    state = _create_training_state(trainer, learning_rates, shuffle_offsets)

    def train_runs(schedule: EpochSchedule, start: int, stop: int) -> Float64Array:
        def get_epoch_fraction() -> float:
            return min(int(span_counter[0]), stop * spans_per_run) / trainer.span_count

        span_counter[0] = start * spans_per_run
        epoch_decay = schedule.initial_learning_rate - schedule.final_learning_rate
        round_schedule = schedule._replace(
            run_order=schedule.run_order[:stop],
            final_learning_rate=schedule.final_learning_rate + epoch_decay * (1 - stop / run_count),
        )
        thread_totals = loop.run_in_threads(trainer.create_jobs(round_schedule), get_epoch_fraction)
        return np.asarray(np.sum(thread_totals, axis=0))

    token_count, total_prediction_count = len(corpus.indices), 0.0
    loop = TrainingLoop(config.epochs, token_count, trainer.thread_count, progress, state, callback)
    with loop:
        # An empty epoch compiles the kernel in the calling thread, where SIGINT can interrupt it.
        no_runs = np.zeros(0, np.int64)
        empty_schedule = EpochSchedule(no_runs, 1, 0.0, 0.0, 0, span_counter, loop.stop_flag)
        trainer.create_jobs(empty_schedule)[0]()
        for epoch in loop.iterate_epochs():
            if shuffle_offsets is not None:
                trainer.shuffle_tokens(shuffle_offsets, int(rng.integers(2**63)))
            schedule = EpochSchedule(
                run_order=rng.permutation(run_count),
                spans_per_run=spans_per_run,
                initial_learning_rate=float(learning_rates[epoch]),
                final_learning_rate=float(learning_rates[epoch + 1]),
                seed=int(rng.integers(2**63)),
                span_counter=span_counter,
                stop_flag=loop.stop_flag,
            )
            loss_sum, prediction_count = loop.run_rounds(run_count, partial(train_runs, schedule))
            mean_loss = loss_sum / prediction_count if prediction_count else trainer.initial_loss
            loop.finish_epoch(mean_loss, trainer.initial_loss, config.lr)
            total_prediction_count += prediction_count
    if not total_prediction_count:
        raise _create_no_pairs_error(corpus, config)
    trainer.copy_to_host()
    return trainer.get_result(loop.losses)


def _create_training_state(
    trainer: Word2VecTrainer, learning_rates: Float64Array, shuffle_offsets: Int64Array | None
) -> TrainingState:
    corpus = trainer.corpus
    data_arrays: list[Array] = [corpus.indices, corpus.offsets, corpus.counts, learning_rates]
    if shuffle_offsets is not None:
        data_arrays.append(shuffle_offsets)
    return TrainingState(
        parameters=trainer.parameters,
        data_arrays=data_arrays,
        settings=asdict(trainer.config),
        rng=trainer.rng,
        estimate_update_counts=partial(trainer.estimate_update_counts, corpus.counts),
        learning_rates=learning_rates.tolist(),
        copy_to_host=trainer.copy_to_host,
    )


def _create_no_pairs_error(corpus: Corpus, config: Word2VecConfig) -> InputError:
    return InputError(
        f"No training pairs remain: no line has two tokens after filtering "
        f"({len(corpus.indices):,} tokens on {len(corpus.offsets) - 1:,} lines, with "
        f"`min_count={config.min_count}` and `sample={config.sample:g}`). Put one sentence on each "
        "line, lower `min_count`, or pass `sample=0`."
    )
