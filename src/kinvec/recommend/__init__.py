"""Scorers, and top-k retrieval for user histories."""
