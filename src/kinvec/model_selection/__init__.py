"""Automatic method selection, evaluation and hyperparameter tuning."""
