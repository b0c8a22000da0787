"""Script-free HTML tables for notebook output."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_CELL_STYLE = 'style="text-align:left"'


def escape_text(text: str) -> str:
    """Escape `text` for HTML. Each dollar sign gets its own element, so MathJax ignores it."""
    return escape(text).replace("$", "<span>$</span>")


def escape_cells(cell_texts: Iterable[str | None]) -> list[str]:
    """Escape each of `cell_texts` for HTML; None becomes an empty cell."""
    return [escape_text(cell_text or "") for cell_text in cell_texts]


def render_omitted_count(omitted_count: int) -> str:
    """Return a footer with the number of rows that are not displayed; empty if it is 0."""
    return f"<div>and {omitted_count:,} more</div>" if omitted_count > 0 else ""


def render_bar(width: float, background: str) -> str:
    """Return a horizontal bar of `width` pixels with the CSS `background`."""
    return f'<div style="width:{width:.0f}px;height:12px;background:{background}"></div>'


def render_table(title: str, columns: Mapping[str, Sequence[str]], footer: str) -> str:
    """Return `title`, a table of the escaped cells in `columns` if it has any, and `footer`."""
    body_html = "".join(_render_row("td", cells) for cells in zip(*columns.values(), strict=True))
    table_html = ""
    if body_html:
        table_html = (
            f"<table><thead>{_render_row('th', columns)}</thead><tbody>{body_html}</tbody></table>"
        )
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{table_html}{footer}</div>'


def _render_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag} {_CELL_STYLE}>{cell}</{tag}>" for cell in cells) + "</tr>"
