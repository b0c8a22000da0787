"""A word2vec training run with gensim's loss reporting."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.algorithms.word2vec.trainer import Word2VecResult, Word2VecTrainer
from kinvec.data.corpus import Corpus
from kinvec.errors import InputError
from kinvec.kernels.word2vec import EpochSchedule
from kinvec.training.loop import Progress
from kinvec.typing import NamedArrays

type _JobResult = tuple[float, int]  # the summed loss and the prediction count


class LossSummingTrainer(Word2VecTrainer):
    """A trainer that records each job's loss, because gensim reports a sum rather than a mean."""

    def __init__(self, corpus: Corpus, config: Word2VecConfig, initial_arrays: NamedArrays) -> None:
        super().__init__(corpus, config, initial_arrays=initial_arrays)
        self._job_results: list[_JobResult] = []

    def create_jobs(self, schedule: EpochSchedule) -> list[Callable[[], _JobResult]]:
        """Return the jobs of the base class, wrapped to record their results."""
        return [partial(self._run_job, job) for job in super().create_jobs(schedule)]

    def run_epochs(self, on_epoch_end: Callable[[float, bool], None]) -> Word2VecResult:
        """Train, and call `on_epoch_end(summed_loss, is_last_epoch)` after each epoch."""
        prediction_counts = []

        def handle_progress(progress: Progress) -> None:
            if progress.loss is not None:  # set only at the end of an epoch
                summed_loss, prediction_count = np.sum(self._job_results, axis=0)
                self._job_results.clear()
                prediction_counts.append(prediction_count)
                on_epoch_end(float(summed_loss), progress.epoch >= progress.epochs)

        try:
            return train_word2vec(self, handle_progress)
        except InputError as error:
            if len(prediction_counts) < self.config.epochs or any(prediction_counts):
                raise
            # Subsampling can discard every token of a tutorial-sized corpus, which gensim accepts.
            logging.getLogger("kinvec").warning("The vectors are unchanged. %s", error)
            return self.get_result([])

    def _run_job(self, job: Callable[[], _JobResult]) -> _JobResult:
        job_result = job()
        self._job_results.append(job_result)
        return job_result
