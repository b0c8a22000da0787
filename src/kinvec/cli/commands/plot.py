"""The arguments and the handler of the command `kinvec plot`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import add_model_arguments, decode_argument, load_model, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.cli.scatter_arguments import SCATTER_OPTIONS, add_scatter_flags
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import describe_output
from kinvec.visualization import MAX_KEYS_BY_PLOT_KIND

_PLOT_OPTIONS = (*SCATTER_OPTIONS, "kind", "keys", "plus", "minus", "title", "font", "labels")


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    keys_action = parser.add_argument(
        "keys",
        metavar="KEY",
        type=decode_argument,
        nargs="+",
        default=[],
        help='keys, labels, or expressions such as "king - man + woman" (default: the most '
        "frequent keys)",
    )
    keys_action.required = False  # with nargs="*", argparse misses keys that follow a flag
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="output file: .png, .svg or .pdf"
    )
    parser.add_argument(
        "--kind",
        choices=MAX_KEYS_BY_PLOT_KIND,
        default="map",
        help="plot type (default: map, a 2-D scatter plot)",
    )
    for flag, help_text in (
        ("--plus", "key whose vector is added to the plotted sum; repeatable"),
        ("--minus", "key whose vector is subtracted from the plotted sum; repeatable"),
    ):
        parser.add_argument(
            flag, action="append", default=[], metavar="KEY", type=decode_argument, help=help_text
        )
    parser.add_argument("--title", type=decode_argument, help="plot title (default: none)")
    parser.add_argument(
        "--font",
        metavar="FILE",
        help="font file (default: installed fonts that cover the labels' characters)",
    )
    add_scatter_flags(parser, default_point_count=5_000).add_argument(
        "--labels",
        type=int,
        metavar="N",
        help="maximum number of point labels, in addition to those of KEY (default: 60)",
    )


def _run_command(args: Namespace) -> None:
    check_output_path(args.output, filter(None, [args.model, args.table, args.font]))
    kinvec.plot(load_model(args), args.output, **select_arguments(args, _PLOT_OPTIONS))
    log_info(f"Wrote {describe_output(args.output)}.")


COMMAND = Command(_add_arguments, _run_command, writes_text=lambda args: True)
