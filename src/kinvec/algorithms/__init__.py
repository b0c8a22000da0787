"""Training algorithms: word2vec, recommenders, node2vec and content models."""
