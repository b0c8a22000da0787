"""The flags that restrict the results of a query."""

from argparse import BooleanOptionalAction, Namespace
from typing import TypedDict

from kinvec.cli.arguments import ArgumentContainer, decode_argument
from kinvec.model.model import Model

SEARCH_DEVICE_HELP = "search device: cpu, cuda or cuda:N (default: cpu)"


class KeyListOptions(TypedDict):
    """The query options for --allow and --deny."""

    allow: list[str] | None
    deny: list[str] | None


class SearchOptions(KeyListOptions):
    """The query options for the flags of `add_search_flags`."""

    where: list[str] | None
    exact: bool | None


def add_key_list_flags(container: ArgumentContainer) -> None:
    """Add the key list flags --allow and --deny to `container`."""
    container.add_argument(
        "--allow", metavar="FILE", help="allowlist: the only candidates, one key or label per line"
    )
    container.add_argument(
        "--deny", metavar="FILE", help="denylist: keys or labels to exclude, one per line"
    )


def add_search_flags(container: ArgumentContainer) -> None:
    """Add the search flags --allow, --deny, --where and --exact to `container`."""
    add_key_list_flags(container)
    container.add_argument(
        "--where",
        action="append",
        metavar="TEST",
        type=decode_argument,
        help="attribute filter for a catalog, such as city=Seattle or price<100; repeatable",
    )
    container.add_argument(
        "--exact",
        action=BooleanOptionalAction,
        help="force exact search, or force the approximate index (default: the index, if it was "
        "measured to be faster)",
    )


def read_key_list_options(args: Namespace, model: Model) -> KeyListOptions:
    """Return the keys in the files `args.allow` and `args.deny`, as query options."""
    return {"allow": read_key_file(args.allow, model), "deny": read_key_file(args.deny, model)}


def read_search_options(args: Namespace, model: Model) -> SearchOptions:
    """Return the query options for the flags of `add_search_flags`."""
    return {**read_key_list_options(args, model), "where": args.where, "exact": args.exact}


def read_key_file(path: str | None, model: Model, role: str = "item") -> list[str] | None:
    """Return the keys in the file `path`, or None if `path` is None.

    If the file is a table, `role` and the keys of `model` identify its key column.
    """
    if path is None:
        return None
    from kinvec.io.readers.key_lists import read_key_list

    return read_key_list(path, model.key_resolver.find_rows, role)
