"""Parsing of input files and in-memory tables into training data."""
