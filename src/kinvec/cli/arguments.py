"""Arguments that several commands share, and their conversion to library options."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Iterable
from typing import Any

from kinvec.formats.load import load
from kinvec.model.model import Model
from kinvec.storage.atomic import check_output_path
from kinvec.storage.urls import is_url
from kinvec.typing import StrPath

type ArgumentContainer = _ActionsContainer  # a parser or an argument group


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add the MODEL argument and the flags that `load_model` reads."""
    parser.add_argument(
        "model", metavar="MODEL", help="a .kinvec, word2vec, GloVe or fastText .vec file"
    )
    group = parser.add_argument_group("model loading")
    group.add_argument("--limit", type=int, metavar="N", help="load only the first N vectors")
    add_encoding_flag(group, "character encoding of a vector file's keys")


def load_model(args: Namespace) -> Model:
    """Load the model that the arguments of `add_model_arguments` specify."""
    return load(args.model, limit=args.limit, encoding=args.encoding)


def add_input_paths(parser: ArgumentParser, metavar: str) -> None:
    """Add the positional argument `paths`, for one or more inputs."""
    parser.add_argument(
        "paths",
        metavar=metavar,
        nargs="+",
        help="a file, a directory, a glob pattern, a database URL, or - for standard input",
    )


def add_query_flag(container: ArgumentContainer) -> None:
    """Add --query, which selects the rows of the input databases."""
    container.add_argument(
        "--query", metavar="SQL", help="SQL query that is run on a database input"
    )


def add_json_flag(parser: ArgumentParser) -> None:
    """Add the flag --json, which selects JSON output, to `parser`."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_encoding_flag(
    container: ArgumentContainer, help_text: str = "character encoding, such as gb18030"
) -> None:
    """Add --encoding, the character encoding of the input files."""
    container.add_argument("--encoding", metavar="NAME", help=f"{help_text} (default: detected)")


def add_k_flag(parser: ArgumentParser, help_text: str = "number of results") -> None:
    """Add -k, the length of a top-k list."""
    parser.add_argument("-k", type=int, default=10, metavar="N", help=f"{help_text} (default: 10)")


def add_image_query_flags(parser: ArgumentParser, device_help: str) -> None:
    """Add --crop and --device, which control how a query image is encoded."""
    parser.add_argument(
        "--crop",
        type=parse_numbers,
        metavar="BOX",
        help="crop box of a query image: left,top,right,bottom, in pixels or as fractions",
    )
    parser.add_argument("--device", help=device_help)


def select_arguments(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the arguments in `names` that are not None, as keyword arguments for the library."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def parse_numbers(argument_text: str) -> list[float]:
    """Parse numbers that are separated by commas or spaces, such as "0.1, 2" or "[0.1 2]"."""
    try:
        return [
            float(number_text)
            for number_text in argument_text.strip("[] \n").replace(",", " ").split()
        ]
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def decode_argument(argument_text: str) -> str:
    """Return `argument_text`, with any bytes that the locale could not decode interpreted
    as UTF-8.
    """
    return argument_text.encode(errors="surrogateescape").decode(errors="replace")


def list_source_files(sources: Iterable[str]) -> list[StrPath]:
    """Return the local files of `sources`, which an output must not overwrite."""
    from kinvec.io.tabular.files import list_files

    file_paths: list[StrPath] = []
    for source in sources:
        if not is_url(source):
            file_paths += list_files(source)
            continue
        from kinvec.io.tabular.database import parse_database_url

        if (database_path := parse_database_url(source).file_path) is not None:
            file_paths.append(database_path)
    return file_paths


def add_result_output_flag(parser: ArgumentParser) -> None:
    """Add -o, the file or database table of a batch query's results."""
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="output table: .csv, .jsonl, .parquet, or a database URL with ?table=NAME",
    )


def check_result_output(output_path: str, input_paths: Iterable[str | None]) -> None:
    """Apply `check_output_path` to a file. A database is checked before the first query runs."""
    if not is_url(output_path):
        check_output_path(output_path, filter(None, input_paths))
