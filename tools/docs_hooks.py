"""MkDocs hooks that add the README and the changelog, and generate the API and CLI references."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import kinvec
from kinvec.cli.parser import build_parser

REPOSITORY_ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"README.md": "index.md", "README.zh.md": "zh.md", "CHANGELOG.md": "changelog.md"}
PUBLIC_MODULES = ("kinvec.nn", "kinvec.cluster", "kinvec.errors")
HELP_WIDTH = 100


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages in `ROOT_PAGES`, with their links made relative to `docs/`."""
    for source_name, page_name in ROOT_PAGES.items():
        page_markdown = (REPOSITORY_ROOT / source_name).read_text("utf-8").replace("](docs/", "](")
        page_markdown = re.sub(r"\[([^]]+)]\(LICENSE\)", r"\1", page_markdown)
        for link_target, page_target in ROOT_PAGES.items():
            page_markdown = page_markdown.replace(f"]({link_target})", f"]({page_target})")
        files.append(File.generated(config, page_name, content=page_markdown))
    return files


def on_page_markdown(markdown: str, **_context: object) -> str:
    """Replace the placeholder comments of `docs/api.md` and `docs/cli.md`."""
    if "<!-- API reference -->" in markdown:
        return markdown.replace("<!-- API reference -->", render_api_reference())
    if "<!-- CLI reference -->" in markdown:
        markdown_sections = render_commands(build_parser())
        return markdown.replace("<!-- CLI reference -->", "\n\n".join(markdown_sections))
    return markdown


def render_api_reference() -> str:
    """Return a mkdocstrings directive for each public name and module."""
    markdown_sections = ["## kinvec", *(f"::: kinvec.{name}" for name in sorted(kinvec.__all__))]
    for module_name in PUBLIC_MODULES:
        directive_options = "    options:\n      heading_level: 2\n      inherited_members: false"
        markdown_sections.append(f"::: {module_name}\n{directive_options}")
    return "\n\n".join(markdown_sections)


def render_commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield a Markdown section with the `--help` text of `parser` and of each subcommand."""
    parser.color = False
    parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=HELP_WIDTH)
    yield f"## {parser.prog}\n\n```text\n{parser.format_help()}```"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from render_commands(subparser)
