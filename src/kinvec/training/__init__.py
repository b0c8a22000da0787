"""The training loop, callbacks, checkpoints and parameter validation."""
