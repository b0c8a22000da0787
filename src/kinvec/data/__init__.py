"""Dictionaries, corpora and interactions: keys and sequences encoded as arrays."""
