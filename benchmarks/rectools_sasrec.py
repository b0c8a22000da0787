"""RecTools' SASRec with a full softmax and early stopping. It runs in RecTools' own environment.

The input has the columns user, item, time and role: "train", "validation" or "test". The output is
JSON, with each test user's top 10 items and the training cost.
"""

import argparse
import copy
import json
import logging
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet
from rectools.models.nn.transformers.lightning import TransformerLightningModule

SETTINGS = {
    "n_factors": 64,
    "n_blocks": 2,
    "n_heads": 1,
    "dropout_rate": 0.5,
    "session_max_len": 20,
    "lr": 0.001,
    "batch_size": 128,
    "loss": "softmax",
}
EPOCHS_PER_VALIDATION = 2
MAX_VALIDATIONS_WITHOUT_IMPROVEMENT = 5
VALIDATION_USER_COUNT = 3_000


class UnpaddedSoftmaxModule(TransformerLightningModule):
    """RecTools' softmax loss, computed only for non-padding positions."""

    def training_step(self, batch, batch_idx):
        item_vectors = self.torch_model.item_model.get_all_embeddings()
        is_event = batch["y"] != 0
        query_vectors = self.torch_model.encode_sessions(batch, item_vectors)[is_event]
        return torch.nn.functional.cross_entropy(
            query_vectors @ item_vectors.T, batch["y"][is_event]
        )


def create_dataset(events):
    columns = {
        Columns.User: events["user"],
        Columns.Item: events["item"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(events["time"], unit="s"),
    }
    return Dataset.construct(pd.DataFrame(columns))


def recommend_items(model, dataset, users):
    return model.recommend(users, dataset, 10, True, on_unsupported_targets="ignore")


def compute_ndcg(model, dataset, target_events):
    hits = recommend_items(model, dataset, target_events["user"].to_numpy()).merge(
        target_events, left_on=[Columns.User, Columns.Item], right_on=["user", "item"]
    )
    return float((1 / np.log2(hits[Columns.Rank] + 1)).sum() / len(target_events))


def train_sasrec(events, timeout):
    """Return the model of the best validation epoch, and a report of the training."""
    seed_everything(1, verbose=False)
    model = SASRecModel(
        **SETTINGS,
        item_net_block_types=(IdEmbeddingsItemNet,),
        lightning_module_type=UnpaddedSoftmaxModule,
    )
    dataset = create_dataset(events[events["role"] == "train"])
    target_events = events[events["role"] == "validation"]
    target_events = target_events.sample(
        min(VALIDATION_USER_COUNT, len(target_events)), random_state=0
    )
    deadline, start_cpu_time = time.monotonic() + timeout, time.process_time()
    validation_ndcgs, best_state, has_converged = [], None, False
    while not has_converged and (not validation_ndcgs or time.monotonic() < deadline):
        model.fit_partial(dataset, EPOCHS_PER_VALIDATION, EPOCHS_PER_VALIDATION)
        validation_ndcgs.append(compute_ndcg(model, dataset, target_events))
        if validation_ndcgs[-1] == max(validation_ndcgs):
            best_state = copy.deepcopy(model.torch_model.state_dict())
        has_converged = (
            len(validation_ndcgs) - 1 - np.argmax(validation_ndcgs)
            >= MAX_VALIDATIONS_WITHOUT_IMPROVEMENT
        )
        print(
            f"{validation_ndcgs[-1]:.4f} after {time.process_time() - start_cpu_time:.0f} s",
            flush=True,
        )
    model.torch_model.load_state_dict(best_state)
    return model, {
        "epochs": EPOCHS_PER_VALIDATION * len(validation_ndcgs),
        "cpu_seconds": time.process_time() - start_cpu_time,
        "has_converged": bool(has_converged),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_path", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--timeout", type=float, required=True, help="in seconds of wall time")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    events = pd.read_csv(args.input_path)
    model, report = train_sasrec(events, args.timeout)
    is_test = events["role"] == "test"
    hits = recommend_items(model, create_dataset(events[~is_test]), events["user"][is_test].values)
    report["items"] = hits.groupby(Columns.User)[Columns.Item].agg(list).to_dict()
    args.output_path.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
