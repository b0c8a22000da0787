"""Training of the ranker that reorders the candidates of a recommender."""
