"""Inference of column roles: profile each column, score each role, and assign the roles jointly."""
