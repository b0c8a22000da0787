"""Train-test splits, ranking metrics, and word similarity benchmarks."""
