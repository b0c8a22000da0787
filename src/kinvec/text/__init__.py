"""Text normalization, tokenization, subword hashing and phrase joining."""
