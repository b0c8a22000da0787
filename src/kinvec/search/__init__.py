"""Exact and approximate top-k search over the rows of a matrix, and vector quantization."""
