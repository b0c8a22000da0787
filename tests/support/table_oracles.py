"""Reference implementations of the embedding table and its key hash, in Python and NumPy."""

from collections import defaultdict

import numpy as np

from tests.support.oracles import generate_bits


class ReferenceTable:
    """A float64 embedding table whose optimizers follow PyTorch's sparse optimizers."""

    def __init__(self, embeddings, optimizer, learning_rate):
        self.embeddings = {key: np.array(vector, float) for key, vector in embeddings.items()}
        self.optimizer, self.learning_rate, self.step_count = optimizer, learning_rate, 0
        self.first_moments, self.second_moments = defaultdict(float), defaultdict(float)

    def apply_gradients(self, ids, gradients):
        self.step_count += 1
        gradient_sums = defaultdict(float)
        for key, gradient in zip(ids, gradients, strict=True):
            gradient_sums[key] = gradient_sums[key] + gradient.astype(float)
        for key, g in gradient_sums.items():
            if self.optimizer == "adam":
                self.first_moments[key] = 0.9 * self.first_moments[key] + 0.1 * g
                self.second_moments[key] = 0.999 * self.second_moments[key] + 0.001 * g * g
                g = self.first_moments[key] / (np.sqrt(self.second_moments[key]) + 1e-8)
                g *= np.sqrt(1 - 0.999**self.step_count) / (1 - 0.9**self.step_count)
            elif self.optimizer != "sgd":
                self.second_moments[key] += g * g if self.optimizer == "adagrad" else np.mean(g * g)
                g = g / (np.sqrt(self.second_moments[key]) + 1e-10)
            self.embeddings[key] -= self.learning_rate * g


def compute_stable_hash(key_text):
    """Return the length-seeded SplitMix64 hash of `key_text`, zero-padded to 16-byte blocks."""
    text_bytes = key_text.encode()
    hash_value, block_count = len(text_bytes), max(-(-len(text_bytes) // 16), 1)
    for offset in range(0, 16 * block_count, 8):
        uint64_word = int.from_bytes(text_bytes[offset : offset + 8], "little")
        hash_value = generate_bits(hash_value, uint64_word)
    return hash_value
