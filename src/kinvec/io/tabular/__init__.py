"""Parsing files and data frames into tables."""
