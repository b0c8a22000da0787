"""Fixtures for the reader tests."""

import logging

import polars as pl
import pytest


@pytest.fixture
def info_log(caplog):
    """Return `caplog`, set to capture kinvec's INFO messages."""
    caplog.set_level(logging.INFO, "kinvec")
    return caplog


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes rows to an Excel file and returns its path."""

    def write_rows(rows):
        path = tmp_path / "book.xlsx"
        pl.DataFrame(rows, orient="row").write_excel(path, include_header=False)
        return path

    return write_rows
