"""`kinvec evaluate`: recommenders on an interaction log, or word embeddings on benchmarks."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import kinvec
from kinvec.algorithms.recommenders.registry import RECOMMENDER_PARAMETERS
from kinvec.cli.arguments import add_json_flag, add_k_flag, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.output import log_info, print_fields, print_json, print_table
from kinvec.cli.training_arguments import RECOMMENDER_OPTIONS, add_recommender_arguments
from kinvec.errors import InputError
from kinvec.metrics.word_similarity import (
    DEFAULT_VOCABULARY_LIMIT,
    AnalogyScore,
    PairScore,
    evaluate_analogies,
    evaluate_pairs,
)

if TYPE_CHECKING:
    from kinvec.model_selection.evaluate import EvaluationResult

_TEST_SET_BY_SPLIT = {
    "last": "each user's last basket",
    "time": "each user's first basket after a time cutoff at 80% of the events",
    "random": "a random 20% of the events",
}
_METRIC_LABELS = {"hr": "HR", "recall": "recall", "ndcg": "NDCG", "mrr": "MRR"}


def _add_arguments(parser: ArgumentParser) -> None:
    parameter_specs = dict(RECOMMENDER_PARAMETERS)
    parser.add_argument(
        "--method",
        action="append",
        choices=parameter_specs.pop("method").choices,
        help="method to evaluate; repeatable (default: the candidates of auto)",
    )
    parser.add_argument(
        "--split",
        choices=_TEST_SET_BY_SPLIT,
        help="train/test split: leave-last-basket-out, temporal or random (default: last, if "
        "events have timestamps)",
    )
    add_k_flag(parser, "cutoff of the ranking metrics")
    add_recommender_arguments(parser, parameter_specs)
    group = parser.add_argument_group(
        "word embedding benchmarks", "With --analogies or --pairs, FILE is a model or vector file."
    )
    for flag, help_text in (
        ("--analogies", "analogy questions, four words per line: a is to b as c is to d"),
        ("--pairs", "word similarity pairs: two words and a human rating per line"),
    ):
        group.add_argument(
            flag, action="extend", nargs="+", default=[], metavar="FILE", help=help_text
        )
    group.add_argument(
        "--top",
        type=int,
        default=DEFAULT_VOCABULARY_LIMIT,
        metavar="N",
        help=f"restrict the vocabulary to the first N keys (default: {DEFAULT_VOCABULARY_LIMIT:,})",
    )
    group.add_argument("--limit", type=int, metavar="N", help="load only the first N vectors")
    add_json_flag(parser)


def _run_command(args: Namespace) -> None:
    if args.analogies or args.pairs:
        _evaluate_word_embeddings(args)
    else:
        _evaluate_recommenders(args)


def _evaluate_recommenders(args: Namespace) -> None:
    if args.limit is not None or args.paths[0].endswith((".kinvec", ".vec", ".bin")):
        raise InputError(
            "Evaluating word embeddings requires --analogies FILE or --pairs FILE; got neither "
            f"for {args.paths[0]}. To compare recommenders, pass the interaction log instead of a "
            "model, which has been trained on the test events."
        )
    from kinvec.cli.progress import display_progress

    options = select_arguments(args, (*RECOMMENDER_OPTIONS, "split", "k"))
    with display_progress("events", args.quiet) as progress:
        result = kinvec.evaluate(*args.paths, progress=progress, **options)
    if args.json:
        print_json(asdict(result))
        return
    print_table(list(_format_score_rows(result)))
    log_info(
        f"Test set: {_TEST_SET_BY_SPLIT[result.split]}, "
        f"{'with' if result.repeats else 'without'} repeats. Test users: {result.users:,}. "
        "All items are ranked; ± is the 95% confidence interval."
    )


def _format_score_rows(result: "EvaluationResult") -> Iterator[list[str]]:
    """Yield the header and one row per method of `result`."""
    has_rmse = any(score.rmse is not None for score in result.scores)
    metric_labels = [f"{label}@{result.k}" for label in _METRIC_LABELS.values()]
    header = ["method", *metric_labels, "coverage", "seconds"]
    yield [*header, "RMSE"] if has_rmse else header
    for score in result.scores:
        row = [score.method]
        row += [f"{getattr(score, name):.4f} ±{score.margins[name]:.4f}" for name in _METRIC_LABELS]
        row += [f"{score.coverage:.1%}", f"{score.seconds:.1f}"]
        if has_rmse:
            row.append("" if score.rmse is None else f"{score.rmse:.4f}")
        yield row


def _evaluate_word_embeddings(args: Namespace) -> None:
    if len(args.paths) > 1:
        raise InputError(f"--analogies and --pairs require one model; got {len(args.paths)} paths.")
    model = kinvec.load(args.paths[0], limit=args.limit, encoding=args.encoding)
    analogy_scores = {path: evaluate_analogies(model, path, args.top) for path in args.analogies}
    pair_scores = {path: evaluate_pairs(model, path, args.top) for path in args.pairs}
    if args.json:
        print_json(
            {
                name: [{"file": path, **asdict(score)} for path, score in scores.items()]
                for name, scores in (("analogies", analogy_scores), ("pairs", pair_scores))
            }
        )
        return
    report_fields = []
    for path, score in analogy_scores.items():
        report_fields.append(
            (path, f"accuracy {score.accuracy:.4f}, {_format_coverage(score)} questions")
        )
        for section, accuracy in score.sections.items():
            if section:
                report_fields.append((f"  {section}", f"{accuracy:.4f}"))
    for path, pair_score in pair_scores.items():
        correlation_text = f"Spearman {pair_score.spearman:.4f}, Pearson {pair_score.pearson:.4f}"
        report_fields.append((path, f"{correlation_text}, {_format_coverage(pair_score)} pairs"))
    print_fields(report_fields)


def _format_coverage(score: AnalogyScore | PairScore) -> str:
    return f"coverage {score.coverage:.1%}: {score.covered:,} of {score.total:,}"


COMMAND = Command(_add_arguments, _run_command)
