"""Reading of Excel and OpenDocument workbooks."""

import io
import logging
from typing import TYPE_CHECKING

from kinvec.errors import InputError, NoRowsError
from kinvec.io.tabular.files import (
    ZIP_MAGIC,
    list_archive_members,
    read_content,
    read_content_magic_bytes,
)
from kinvec.typing import StrPath

if TYPE_CHECKING:
    import polars as pl

_OLE2_MAGIC = b"\xd0\xcf\x11\xe0"
_logger = logging.getLogger("kinvec")


def is_workbook(path: StrPath) -> bool:
    """Return whether `path` starts with the magic bytes of a workbook's container format."""
    return read_content_magic_bytes(path) in (ZIP_MAGIC, _OLE2_MAGIC)


def read_sheet(path: StrPath) -> "pl.DataFrame":
    """Return the cells, as strings, of the visible sheet in `path` that has the most rows.

    A cell that is merged across rows has its value in each of them.
    """
    import fastexcel
    import polars as pl

    content = read_content(path)
    try:
        workbook = fastexcel.read_excel(content)
        sheets = (
            workbook.load_sheet(name, header_row=None, dtypes="string")
            for name in workbook.sheet_names
        )
        nonempty_sheets = [sheet for sheet in sheets if sheet.height and sheet.visible == "visible"]
    except fastexcel.FastExcelError:
        raise _create_format_error(path) from None
    if not nonempty_sheets:
        raise NoRowsError(f"{path} is empty; expected at least 1 visible sheet with a row.")
    longest_sheet = max(nonempty_sheets, key=lambda sheet: sheet.height)
    if len(nonempty_sheets) > 1:
        _logger.warning("%s: only the longest sheet, %r, is read.", path, longest_sheet.name)
    cells = pl.DataFrame(longest_sheet)
    if any(column.has_nulls() for column in cells) and _may_have_merged_cells(content):
        return _fill_merged_cells(cells, content, longest_sheet.name)
    return cells


def _create_format_error(path: StrPath) -> InputError:
    member_names = list_archive_members(path)
    if len(member_names) > 1:
        return InputError(
            f"{path} is a zip archive of {len(member_names):,} files, such as "
            f"{', '.join(member_names[:3])}; expected one table. Extract it, or if it is a Numbers "
            "or Word document, export it as CSV or plain text."
        )
    return InputError(
        f"{path} is not a readable workbook or zip archive. If it is encrypted, export it as CSV."
    )


def _may_have_merged_cells(content: bytes) -> bool:
    """Return whether to parse the workbook `content` again, for the ranges that fastexcel omits."""
    from zipfile import ZipFile

    if content.startswith(_OLE2_MAGIC):
        return True
    with ZipFile(io.BytesIO(content)) as archive:
        sheet_names = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(
            name.endswith(".bin") or b"mergeCell " in archive.read(name) for name in sheet_names
        )


def _fill_merged_cells(cells: "pl.DataFrame", content: bytes, sheet_name: str) -> "pl.DataFrame":
    """Return `cells` with the value of each merged range in every row of its first column."""
    import numpy as np
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    first_row, first_column = sheet.start or (0, 0)
    source_rows: dict[int, np.ndarray] = {}  # for each column index, the row of each cell's value
    for (top_row, left_column), (bottom_row, _) in sheet.merged_cell_ranges:
        row, column_index = top_row - first_row, left_column - first_column
        if 0 <= row < cells.height and 0 <= column_index < cells.width:
            if column_index not in source_rows:
                source_rows[column_index] = np.arange(cells.height)
            source_rows[column_index][row : bottom_row - first_row + 1] = row
    return cells.with_columns(
        cells.to_series(column_index).gather(rows) for column_index, rows in source_rows.items()
    )
