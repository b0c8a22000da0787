"""Import and export of word2vec, GloVe and fastText files, and export of result tables."""
