"""The public functions that train or transform a model."""
