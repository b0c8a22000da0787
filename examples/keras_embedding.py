"""Load a model's vectors into a Keras Embedding: python keras_embedding.py MODEL KEY..."""

import os
import sys

import numpy as np

import kinvec

os.environ.setdefault("KERAS_BACKEND", "torch")
import keras

if len(sys.argv) < 3:
    sys.exit(__doc__)

model, keys = kinvec.load(sys.argv[1]), sys.argv[2:]

# Dictionary indices start at 1, so row 0 is a zero vector for unknown keys.
weights = np.pad(model.matrix, [(1, 0), (0, 0)])
layer = keras.layers.Embedding(*weights.shape, weights=weights, mask_zero=True, trainable=False)

indices = model.dictionary.encode(keys)
vectors = keras.ops.convert_to_numpy(layer(indices))
for key, index, vector in zip(keys, indices, vectors, strict=True):
    np.testing.assert_array_equal(vector, model[key] if index else 0)
    print(key, index, vector[:4])
