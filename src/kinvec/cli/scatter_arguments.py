"""The scatter plot flags that `plot` and `explore` share."""

from argparse import ArgumentParser

from kinvec.cli.arguments import ArgumentContainer, decode_argument
from kinvec.visualization import PROJECTION_METHODS

SCATTER_OPTIONS = ("color", "table", "id", "method", "points", "seed")


def add_scatter_flags(parser: ArgumentParser, default_point_count: int) -> ArgumentContainer:
    """Add the flags of `SCATTER_OPTIONS`, and return their group."""
    group = parser.add_argument_group("scatter plot")
    group.add_argument(
        "--color",
        "--colour",
        metavar="COL",
        type=decode_argument,
        help="color points by this column of the model or of --table (default: by cluster)",
    )
    group.add_argument("--table", metavar="FILE", help="metadata table with the --color column")
    group.add_argument("--id", metavar="COL", help="key column of --table (default: detected)")
    group.add_argument(
        "--method",
        choices=PROJECTION_METHODS,
        help="dimensionality reduction (default: tsne, or pca for few points)",
    )
    group.add_argument(
        "--points",
        type=int,
        metavar="N",
        help=f"maximum number of points (default: {default_point_count:,})",
    )
    group.add_argument("--seed", type=int, metavar="N", help="random seed of the projection")
    return group
