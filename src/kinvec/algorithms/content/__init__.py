"""Fitting the encoders of catalog and image models."""
