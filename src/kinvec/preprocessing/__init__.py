"""Encoding feature tables as numeric matrices."""
