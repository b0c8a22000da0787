"""`Table`: a dynamic embedding table with sparse optimizers, admission and eviction."""
