"""Skip-gram and CBOW, with negative sampling or hierarchical softmax."""
