"""Compiled loops over arrays. No other package imports Numba or Triton."""
