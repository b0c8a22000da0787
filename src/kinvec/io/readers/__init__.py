"""Readers of interactions, graphs, catalogs, corpora and images."""
