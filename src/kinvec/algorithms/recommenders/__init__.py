"""One module for each recommender method, and their registry."""
