"""The ranking stage: candidate generation, features, and boosted trees."""
