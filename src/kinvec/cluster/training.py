"""Data-parallel `train_text` and `train_log`: each rank runs the CPU kernels on its shard."""

import inspect
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kinvec.algorithms.recommenders.registry import METHODS, fit_recommender
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.algorithms.word2vec.text_pipeline import build_text_model, open_text_input, prepare_text
from kinvec.api import recommenders
from kinvec.cluster.corpus_sharding import encode_sharded_text
from kinvec.cluster.devices import check_distributed_device
from kinvec.cluster.input_sharding import TextShard
from kinvec.cluster.interaction_sharding import parse_files_in_parallel, scatter_interactions
from kinvec.cluster.synchronization import SynchronizationCallback
from kinvec.distributed.process_group import ProcessGroup
from kinvec.distributed.rendezvous import get_process_group
from kinvec.errors import InputError
from kinvec.io.readers.corpus.word_lists import WordList
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import InteractionDataset
from kinvec.io.tabular.sources import TableSource, bind_query
from kinvec.model.model import Model
from kinvec.model_selection.auto import MethodSelection, resolve_repeats, select_method
from kinvec.model_selection.pipeline import build_log_model, prepare_training
from kinvec.model_selection.ranker_selection import IF_VALIDATED
from kinvec.parallel import count_available_cores
from kinvec.training.checkpoint import CheckpointCallback, CheckpointTarget, open_checkpoint
from kinvec.training.loop import ProgressCallback
from kinvec.training.parameters import COMMON_PARAMETERS, create_config
from kinvec.typing import StrPath
from kinvec.validation import drop_none

_DISTRIBUTED_METHODS = [name for name, spec in METHODS.items() if spec.supports_distributed]
_UNSUPPORTED_OPTIONS = ("hs", "subwords", "phrases", "query", "user_features", "item_features")


class _DistributedJob(NamedTuple):
    """The per-rank state of a training job. Only rank 0 has a `checkpoint`."""

    process_group: ProcessGroup
    checkpoint: CheckpointCallback | None
    options: dict[str, object]
    thread_count: int

    def create_callback(self) -> SynchronizationCallback:
        """Return the callback that synchronizes the ranks and writes the checkpoints."""
        return SynchronizationCallback(self.process_group, self.checkpoint)


class _TrainingPlan(NamedTuple):
    """The dataset and the selected method, which only rank 0 holds."""

    dataset: InteractionDataset
    selection: MethodSelection
    repeats: bool


def train_text(
    *paths: StrPath,
    pretokenized: bool = False,
    stopwords: WordList = None,
    user_dict: WordList = None,
    encoding: str | None = None,
    query: str | None = None,
    method: str | None = None,
    dim: int | None = None,
    window: int | None = None,
    min_count: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    sample: float | None = None,
    lr: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    exponent: float | None = None,
    hs: bool | None = None,
    subwords: bool | None = None,
    min_n: int | None = None,
    max_n: int | None = None,
    buckets: int | None = None,
    phrases: bool | None = None,
    phrase_threshold: float | None = None,
    device: str | None = None,
    vectors: Model | StrPath | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
    progress: ProgressCallback | None = None,
) -> Model | None:
    """Train word embeddings on all ranks. The defaults are those of `kinvec.train_text`.

    Args:
        *paths: Files or directories, with the same contents on every rank.
        pretokenized: Whether to split text only at whitespace, without normalization.
        stopwords: The words to exclude, as a path or an iterable.
        user_dict: The words that the tokenizer must not split, as a path or an iterable.
        encoding: The text encoding of the files. By default it is detected for each file.
        query: Text from a database is not supported, so this must be None.
        method: "skipgram" or "cbow".
        dim: The embedding dimension.
        window: The maximum context window size on each side.
        min_count: The minimum frequency of a vocabulary word, over all shards.
        epochs: The number of training epochs.
        negative: The number of negative samples per positive.
        sample: The subsampling threshold for frequent words; 0 disables subsampling.
        lr: The initial learning rate.
        seed: The random seed.
        threads: The number of threads per rank. By default a host's ranks divide its cores.
        exponent: The exponent of the negative sampling distribution.
        hs: Hierarchical softmax is not supported, so this must be None or False.
        subwords: Subwords are not supported, so this must be None or False.
        min_n: Must be None, because it requires `subwords`.
        max_n: Must be None, because it requires `subwords`.
        buckets: Must be None, because it requires `subwords`.
        phrases: Phrase detection is not supported, so this must be None or False.
        phrase_threshold: Must be None, because it requires `phrases`.
        device: None or "cpu".
        vectors: Pretrained embeddings to initialize from, as a model or a path.
        checkpoint: The path of a checkpoint file, which only rank 0 reads and writes.
        checkpoint_every: The interval between checkpoints, in seconds.
        progress: A callback that receives a `Progress` several times a second.

    Returns:
        The trained model on rank 0, and None on the other ranks.

    Raises:
        InputError: On every rank, if an argument or the input is invalid or differs between ranks.
        DivergedError: Training diverged because `lr` is too high.
        LostRankError: Another rank exited or timed out.
    """
    with _start_job(drop_none(locals()), checkpoint, checkpoint_every) as job:
        group = job.process_group
        shard = TextShard(group, paths, encoding, bool(pretokenized))
        text_input = group.run_with_heartbeat(
            lambda: open_text_input(
                [shard],
                job.options,
                pretokenized=pretokenized,
                stopwords=stopwords,
                user_dict=user_dict,
                encoding=encoding,
                vectors=vectors,
            )
        )
        encoded_text = encode_sharded_text(group, shard, text_input, progress)
        encoded_text.info["ranks"] = group.world_size
        text = group.run_with_heartbeat(lambda: prepare_text(text_input, encoded_text))
        trainer = group.run_with_heartbeat(text.create_trainer)
        result = train_word2vec(trainer, progress, callback=job.create_callback())
        token_counts = group.all_gather_json("the sampled token counts", result.sampled_token_count)
        global_result = result._replace(sampled_token_count=sum(token_counts))
        return group.run_on_rank_zero(lambda: build_text_model(text, global_result))


def _copy_signature[**Parameters, Result](
    source_function: Callable[Parameters, object],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Return a decorator that declares the parameters of `source_function` on another function."""

    def set_signature(function: Callable[..., Result]) -> Callable[Parameters, Result]:
        return_annotation = inspect.signature(function).return_annotation
        signature = inspect.signature(source_function).replace(return_annotation=return_annotation)
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return set_signature


@_copy_signature(recommenders.train_log)
def train_log(
    *paths: StrPath,
    query: str | None = None,
    repeats: bool | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
    progress: ProgressCallback | None = None,
    **options: object,
) -> Model | None:
    """Train a recommender on all ranks, with a method that supports distributed training.

    The method "auto" selects next-item, or item2vec if the events are not sequential.

    Args:
        *paths: Files or directories, with the same contents on every rank; or database URLs.
        query: The SQL query that rank 0 runs on each database in `paths`.
        repeats: Whether a user's own items are recommended. By default it is inferred.
        checkpoint: The path of a checkpoint file, which only rank 0 reads and writes.
        checkpoint_every: The interval between checkpoints, in seconds.
        progress: A callback that receives a `Progress` several times a second.
        **options: The other parameters of `kinvec.train_log`, except side features and a CUDA
            `device`. `threads` is per rank; by default a host's ranks divide its cores.

    Returns:
        The trained model on rank 0, and None on the other ranks.

    Raises:
        InputError: On every rank, if an argument or the input is invalid or differs between ranks.
        DivergedError: Training diverged because `lr` is too high.
        LostRankError: Another rank exited or timed out.
    """
    with _start_job(drop_none(options), checkpoint, checkpoint_every) as job:
        process_group = job.process_group
        _check_distributed_method(job.options.get("method", "auto"))
        read_options = create_config(InteractionReadOptions, job.options)
        sources = parse_files_in_parallel(process_group, bind_query(paths, query), read_options)
        training_plan = process_group.run_on_rank_zero(
            lambda: _plan_training(sources, job, repeats, progress)
        )
        selection = training_plan and (
            training_plan.selection.method,
            training_plan.selection.settings,
        )
        global_selection = process_group.all_gather_json("the selected method", selection)[0]
        assert global_selection is not None
        method, settings = global_selection
        shard = scatter_interactions(
            process_group, training_plan and training_plan.dataset.interactions
        )
        settings |= {"threads": job.thread_count}
        fit_result = fit_recommender(method, shard, settings, progress, job.create_callback())

        def build_model() -> Model:
            assert training_plan is not None
            dataset, selection = training_plan.dataset, training_plan.selection
            adjusted_result = selection.score_weights.apply_to_fit(fit_result, dataset.interactions)
            model = build_log_model(dataset, selection, adjusted_result, training_plan.repeats)
            model.info["ranks"] = process_group.world_size
            return model

        return process_group.run_on_rank_zero(build_model)


def _check_distributed_method(method: object) -> None:
    if method not in ("auto", *_DISTRIBUTED_METHODS):
        raise InputError(
            f"`method={method!r}` is not supported in a distributed job. Use "
            f"{' or '.join(_DISTRIBUTED_METHODS)}, or train without torchrun."
        )


def _plan_training(
    sources: list[TableSource],
    job: _DistributedJob,
    repeats: bool | None,
    progress: ProgressCallback | None,
) -> _TrainingPlan:
    """Read the dataset, and select the method and its hyperparameters. This empties `sources`."""
    is_auto = job.options.get("method", "auto") == "auto"
    candidate_methods: Sequence[str] = _DISTRIBUTED_METHODS if is_auto else ()
    dataset, method, settings = prepare_training(sources, job.options, candidate_methods)
    sources.clear()  # frees the parsed tables
    interactions = dataset.interactions
    if is_auto:
        method = next(name for name in candidate_methods if METHODS[name].is_suitable(interactions))
        settings.setdefault("trend", True)
        settings.setdefault("ranker", IF_VALIDATED)
        logging.getLogger("kinvec").info("Selected %s for distributed training.", method)
    repeats = resolve_repeats(interactions, repeats)
    selection = select_method(interactions, method, settings, repeats, progress, job.checkpoint)
    return _TrainingPlan(dataset, selection, repeats)


@contextmanager
def _start_job(
    options: Mapping[str, object], checkpoint: CheckpointTarget, checkpoint_every: float | None
) -> Iterator[_DistributedJob]:
    """Join the process group, and raise the errors of the block on every rank."""
    process_group = get_process_group("gloo")  # the kernels' arrays are in host memory
    local_rank_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    default_thread_count = max(count_available_cores() // local_rank_count, 1)
    with process_group.propagate_errors():
        for name in _UNSUPPORTED_OPTIONS:
            if options.get(name, False) is not False:
                raise InputError(
                    f"`{name}` is not supported in a distributed job; expected None or False, got "
                    f"{options[name]!r:.60}. Omit it, or train without torchrun."
                )
        check_distributed_device(options.get("device"))
        thread_count = COMMON_PARAMETERS["threads"].validate_value(
            "threads", options.get("threads", default_thread_count)
        )
        job_options = {**options, "threads": thread_count}
        if process_group.rank > 0:
            checkpoint = checkpoint_every = None
        with open_checkpoint(checkpoint, checkpoint_every) as callback:
            yield _DistributedJob(process_group, callback, job_options, int(thread_count))
