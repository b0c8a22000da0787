"""Predict income from the raw UCI Adult columns, then query the learned category embeddings.

python adult_classifier.py adult.data [EPOCHS]
"""

import sys

import numpy as np
import polars as pl
import torch
from sklearn.metrics import roc_auc_score

import kinvec
from kinvec.nn import FeatureEmbedding

COLUMN_NAMES = (
    "age workclass weight education years marriage occupation relationship race sex gain loss "
    "hours country income"
)

if len(sys.argv) < 2:
    sys.exit(__doc__)
epoch_count = int(sys.argv[2]) if len(sys.argv) > 2 else 10

torch.manual_seed(0)
records = pl.read_csv(
    sys.argv[1], has_header=False, new_columns=COLUMN_NAMES.split(), infer_schema=False
)
records = records.drop_nulls("income").sample(fraction=1, shuffle=True, seed=0)
labels = torch.tensor(records["income"].str.contains(">").to_numpy(), dtype=torch.float32)
train_size = len(records) * 4 // 5

# `years` is dropped because it encodes the ordering that the `education` embedding should learn.
features = kinvec.Features.fit(records[:train_size], drop=["income", "years"], max_one_hot=5, dim=3)
embedding = FeatureEmbedding(features)
network = torch.nn.Sequential(
    embedding, torch.nn.Linear(embedding.dim, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
)
input_columns, optimizer = embedding.prepare(records), torch.optim.Adam(network.parameters(), 0.005)

for _ in range(epoch_count):
    for batch_rows in torch.randperm(train_size).split(256):
        logits = network([column[batch_rows] for column in input_columns])[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch_rows]).backward()
        optimizer.step()

with torch.no_grad():
    test_logits = network(records[train_size:])[:, 0].numpy()
test_labels = labels[train_size:].numpy()
accuracy = np.mean((test_logits > 0) == test_labels)
print(f"Test accuracy {accuracy:.3f}, AUC {roc_auc_score(test_labels, test_logits):.3f}")

for column, category in (("education", "Doctorate"), ("education", "9th"), ("occupation", "Sales")):
    neighbors = embedding.to_model(column).similar(category, k=3)
    print(f"Nearest neighbors of {category}: {', '.join(neighbors.keys)}")
