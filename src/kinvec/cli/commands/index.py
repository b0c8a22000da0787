"""The arguments and the handler of the command `kinvec index`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import kinvec
from kinvec.cli.arguments import add_json_flag, add_model_arguments, load_model
from kinvec.cli.command import Command
from kinvec.cli.output import log_info, print_json
from kinvec.errors import InputError
from kinvec.model.model import Model
from kinvec.search.scalar_quantization import STORAGE_TYPES
from kinvec.storage.atomic import check_output_path, guard_model_rewrite
from kinvec.storage.stdout import describe_output
from kinvec.storage.tensor_file import has_tensor_layout


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument(
        "-o", "--output", metavar="MODEL", help="output model file (default: overwrite MODEL)"
    )
    recall_group = parser.add_mutually_exclusive_group()
    recall_group.add_argument(
        "--recall",
        type=float,
        default=0.95,
        metavar="X",
        help="target recall@10 against exact search (default: 0.95)",
    )
    recall_group.add_argument(
        "--exact",
        action="store_const",
        const=None,
        dest="recall",
        help="store no index: remove an existing one, or only change --storage",
    )
    parser.add_argument(
        "--storage",
        choices=STORAGE_TYPES,
        help="data type of the stored vectors; quantization requires -o",
    )


def _run_command(args: Namespace) -> None:
    is_quantized = args.storage not in (None, "float32")
    is_lossy = is_quantized or args.limit or not has_tensor_layout(args.model)
    if is_lossy and args.output is None:
        raise InputError(
            f"-o is required, because overwriting {args.model} would quantize it, truncate it or "
            "change its format. Pass a new output file with -o."
        )
    start_time, output_path = time.perf_counter(), args.output or args.model
    check_output_path(output_path, [args.model] if is_lossy else [])
    with guard_model_rewrite(args.model, output_path):
        model = kinvec.index(load_model(args), args.recall, args.storage)
        model.save(output_path)
    if args.json:
        print_json({"index": model.info.get("index"), "storage": model.info.get("storage")})
    else:
        print(*_format_measurements(model, args.recall), sep="\n", flush=True)
    elapsed_seconds = time.perf_counter() - start_time
    log_info(f"Saved {describe_output(output_path)} after {elapsed_seconds:.1f} s.")


def _format_measurements(model: Model, target_recall: float | None) -> Iterator[str]:
    """Yield the recall of `model`'s quantized vectors, and the recall and speed of each index."""
    if storage_info := model.info.get("storage"):
        yield (
            f"Stored as {storage_info['type']}: recall@10 "
            f"{storage_info['recall']:.4f} against float32; "
            f"maximum cosine error {storage_info['score_error']:.2g}."
        )
    if "index" not in model.info:
        reason_text = ", which is faster at this model size" if target_recall else ""
        yield f"No index: search is exact{reason_text}, with recall@10 1."
        return
    for query_type, index_stats in model.info["index"].items():
        report_line = (
            f"{query_type}: recall@10 {index_stats['recall']:.3f} "
            f"on {index_stats['queries']:,} held-out "
            f"queries; speedup over exact search {index_stats['speedup']:.1f}x "
            "for single queries and "
            f"{index_stats['batch_speedup']:.1f}x for batches."
        )
        if not index_stats["faster"]:
            report_line += " The speedup is too small, so exact search remains the default."
        yield report_line


COMMAND = Command(_add_arguments, _run_command)
