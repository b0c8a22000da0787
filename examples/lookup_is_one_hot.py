"""An embedding lookup equals a one-hot matrix product, and so a linear layer without bias."""

import numpy as np
import torch

import kinvec
from kinvec.nn import Embedding

country_dictionary = kinvec.Dictionary.fit(["China", "France", "Peru", "China"])
batch_keys = ["Peru", "China", "Atlantis", "Peru"]  # has an unknown key and a duplicate
one_hot_matrix = torch.from_numpy(country_dictionary.one_hot(batch_keys).toarray())
indices = country_dictionary.encode(batch_keys)

# With SGD at a learning rate of 1, a row's update equals its negative gradient.
embedding = Embedding(4, "sgd", lr=1, padding=0)
all_indices = np.arange(1, len(country_dictionary) + 1)
initial_weights = torch.from_numpy(embedding.table.lookup(all_indices, train=True))
weight_matrix = initial_weights.clone().requires_grad_()
linear_layer = torch.nn.Linear(len(country_dictionary), 4, bias=False)
linear_layer.weight.data = initial_weights.T.clone()

outputs = embedding(indices), one_hot_matrix @ weight_matrix, linear_layer(one_hot_matrix)
for output in outputs:
    torch.testing.assert_close(output, outputs[0])
    (output - 1).square().sum().backward()

embedding_gradient = initial_weights - torch.from_numpy(embedding.table.lookup(all_indices))
for gradient in (weight_matrix.grad, linear_layer.weight.grad.T):
    torch.testing.assert_close(gradient, embedding_gradient)

print("One-hot rows:", one_hot_matrix, "Vectors:", outputs[0].detach(), sep="\n")
print("Gradient:", embedding_gradient, sep="\n")
print("All three agree, in values and in gradients.")
