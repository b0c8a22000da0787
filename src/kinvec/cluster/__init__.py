"""Distributed training and batch recommendation, for jobs that torchrun launches.

Every rank makes the same call. Rank 0 returns the model or writes the output file.
"""

from kinvec.cluster.batch_recommend import export_recommended
from kinvec.cluster.training import train_log, train_text
from kinvec.distributed.sharded_table import ShardedTable

__all__ = ["ShardedTable", "export_recommended", "train_log", "train_text"]
