"""Reading and tokenizing text corpora."""
