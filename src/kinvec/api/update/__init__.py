"""Incremental updates of each kind of model."""
