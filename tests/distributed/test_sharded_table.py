"""Multi-process tests of `ShardedTable` against a `Table` that receives all ranks' batches."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import kinvec
from kinvec.errors import DivergedError, InputError, LostRankError, ModelFileError
from tests.support.distributed import run_on_ranks
from tests.support.paths import FIXTURE_DIRECTORY

torch = pytest.importorskip("torch")

from kinvec.distributed.sharded_table import ShardedTable  # noqa: E402
from kinvec.embedding_table.shard_files import compute_owner_ranks, to_key_batch  # noqa: E402
from kinvec.nn import Embedding, EmbeddingBag, ShardedEmbedding, ShardedEmbeddingBag  # noqa: E402

pytestmark = pytest.mark.slow

DIM = 5
TABLE_CASES = {
    "sgd": ("integers", {"optimizer": "sgd", "padding": 0}),
    "adagrad": ("text", {"optimizer": "adagrad", "eps": 1e-3}),
    "rowwise": ("unsigned", {"optimizer": "rowwise-adagrad", "expire_after": 4}),
    "adam": ("integers", {"optimizer": "adam", "lr": 0.01, "eps": 1e-3, "admit_after": 3}),
    "admission": ("text", {"optimizer": "sgd", "admit_after": 2}),
    "float16": ("integers", {"optimizer": "sgd", "dtype": "float16"}),
}


def make_ids(id_type, integer_ids):
    if id_type == "text":
        return [None if i == 3 else "" if i == 4 else f"用户{i}" * (i % 3 + 1) for i in integer_ids]
    if id_type == "unsigned":
        return ~integer_ids.astype(np.uint64)
    return integer_ids * (1 - integer_ids % 2 * 2)


def create_batch(id_type, step, ranks):
    """Return the concatenated ids, offsets, weights and gradients of `ranks` at `step`."""
    rank_batches = []
    for rank in ranks:
        rng = np.random.default_rng([step, rank])
        id_count = 0 if step % 5 == rank else 60
        rank_batches.append(
            (
                rng.zipf(1.3, id_count) % 90,
                rng.random(id_count) + 0.5,
                rng.normal(size=(id_count, DIM)),
            )
        )
    integer_ids, weights, gradients = map(np.concatenate, zip(*rank_batches, strict=True))
    return make_ids(id_type, integer_ids), np.arange(0, len(integer_ids), 3), weights, gradients


def run_training_step(table, id_type, step, ranks):
    """Run a lookup and an update, of a variant that depends on `step`; return the embeddings."""
    ids, offsets, weights, gradients = create_batch(id_type, step, ranks)
    if step % 4 < 2:
        vectors = table.lookup(ids, train=step % 4 == 0)
        table.update(ids, gradients)
        return vectors
    pooling_mode = "mean" if step % 4 == 2 else "sum"
    vectors = table.lookup_bags(ids, offsets, weights, pooling_mode, train=step > 4)
    table.update_bags(ids, offsets, gradients[::3], weights, pooling_mode)
    return vectors


def assert_tables_close(sharded_table, reference_table, id_type):
    ids = make_ids(id_type, np.arange(100))
    np.testing.assert_array_equal(sharded_table.known(ids), reference_table.known(ids))
    tolerance = 4e-3 if reference_table.settings.dtype == "float16" else 2e-5
    np.testing.assert_allclose(
        sharded_table.lookup(ids), reference_table.lookup(ids), atol=tolerance
    )
    shard_sizes = sharded_table.sizes() if sharded_table.world_size > 1 else [len(sharded_table)]
    assert sum(shard_sizes) == len(reference_table) > 20


def train_and_compare(sharded_table, reference_table, id_type, steps, batch_count):
    """Distribute `batch_count` batches round-robin, so that any world size can resume a run."""
    local_batches = range(batch_count)[sharded_table.rank :: sharded_table.world_size]
    for step in steps:
        run_training_step(reference_table, id_type, step, range(batch_count))
        run_training_step(sharded_table, id_type, step, local_batches)
    assert_tables_close(sharded_table, reference_table, id_type)


def check_training(rank, world_size, directory):
    for name, (id_type, settings) in TABLE_CASES.items():
        sharded_table, reference_table = (
            ShardedTable(DIM, **settings),
            kinvec.Table(DIM, **settings),
        )
        for step in range(10):
            batch_lengths = [
                len(create_batch(id_type, step, [other_rank])[0 if step % 4 < 2 else 1])
                for other_rank in range(world_size)
            ]
            expected = np.split(
                run_training_step(reference_table, id_type, step, range(world_size)),
                np.cumsum(batch_lengths),
            )
            actual = run_training_step(sharded_table, id_type, step, [rank])
            np.testing.assert_allclose(
                actual, expected[rank], atol=1e-2 if name == "float16" else 1e-4
            )
        assert_tables_close(sharded_table, reference_table, id_type)
        sharded_table.save(directory / name)
        if rank == 0:
            reference_table.save(directory / f"{name}.kinvec")
    id_type, _ = TABLE_CASES["float16"]
    for table, ranks in ((reference_table, range(world_size)), (sharded_table, [rank])):
        ids, _, _, vectors = create_batch(id_type, 11, ranks)
        table.assign(ids, vectors)
        table.remove(create_batch(id_type, 12, ranks)[0][::20])
    assert_tables_close(sharded_table, reference_table, id_type)
    assert sharded_table.lookup(np.ones((2, rank), np.int64)).shape == (2, rank, DIM)
    model = sharded_table.to_model()
    assert sorted(model.keys) == sorted(reference_table.to_model().keys)
    sharded_table.export_int8(directory / "int8")
    np.testing.assert_allclose(
        ShardedTable.load(directory / "int8").lookup(list(map(int, model.keys))),
        model.matrix,
        atol=0.03,
    )


def check_shard_balance(rank, world_size):
    for ids in (np.arange(20_000), np.arange(20_000) << 32, [f"user_{i}" for i in range(20_000)]):
        table = ShardedTable(2)
        table.lookup(ids[rank::world_size], train=True)
        assert table.sizes() == pytest.approx([20_000 / world_size] * world_size, rel=0.05)
    bounded_table = ShardedTable(2, max_rows=400)
    bounded_table.lookup(np.arange(2_000), train=True)
    assert bounded_table.sizes() == [400 // world_size] * world_size


def check_duplicate_ids_are_sent_once(rank, world_size):
    table, sent_bytes = ShardedTable(DIM), []
    for repeat_count in (1, 50):
        ids, initial_count = np.arange(100).repeat(repeat_count), table._process_group.sent_bytes
        table.update(ids, table.lookup(ids))
        sent_bytes.append(table._process_group.sent_bytes - initial_count)
    assert sent_bytes[0] == sent_bytes[1] > 0


def check_errors(rank, world_size):
    """Check that an error on one rank is raised on all ranks, and leaves the table unchanged."""
    table, is_last_rank = ShardedTable(DIM), rank == world_size - 1
    with pytest.raises(InputError, match="integer ids and others strings"):
        table.lookup(["a"] if is_last_rank else [1], train=True)
    with pytest.raises(InputError, match="both negative"):
        table.lookup([2**63] if is_last_rank else [-1], train=True)
    expected = table.lookup([-1, 2], train=True)
    with pytest.raises(InputError, match="both negative"):
        table.lookup([2**63] if is_last_rank else [], train=True)
    with pytest.raises(DivergedError, match="NaN"):
        table.update([2], np.full((1, DIM), np.nan if is_last_rank else 1))
    with pytest.raises(InputError, match="ids are integers"):
        table.lookup(["a"] if is_last_rank else [1])
    with pytest.raises(InputError, match="the same calls in the same order"):
        (table.known if is_last_rank else table.lookup)([1])
    with pytest.raises(InputError, match="differ in the table's settings"):
        ShardedTable(DIM + is_last_rank)
    np.testing.assert_array_equal(table.lookup([-1, 2]), expected)
    assert table.steps == 0 and sum(table.sizes()) == 2


class Network(torch.nn.Module):
    def __init__(self, embedding_class, bag_class):
        super().__init__()
        torch.manual_seed(0)
        self.users, self.tags = embedding_class(DIM, "sgd", 0.5), bag_class(DIM, "sgd", 0.5)
        self.head = torch.nn.Linear(2 * DIM, 1)

    def forward(self, ids):
        tags = [[f"t{i % 7}", f"t{i % 11}"] for i in ids.tolist()]
        return self.head(torch.cat([self.users(ids) + self.users(ids // 2), self.tags(tags)], 1))


def check_layers(rank, world_size):
    reference_network = Network(Embedding, EmbeddingBag)
    sharded_network = Network(ShardedEmbedding, ShardedEmbeddingBag)
    ddp_network = torch.nn.parallel.DistributedDataParallel(sharded_network)
    for step in range(5):
        ids = torch.from_numpy(np.random.default_rng(step).integers(60, size=(world_size, 16)))
        for network, batch_ids in ((reference_network, ids.ravel()), (ddp_network, ids[rank])):
            network.zero_grad()
            (network(batch_ids)[:, 0] - batch_ids % 2).square().mean().backward()
            with torch.no_grad():
                for parameter in network.parameters():
                    parameter -= 0 if parameter.grad is None else 0.3 * parameter.grad
    all_ids = torch.arange(60)
    torch.testing.assert_close(sharded_network.eval()(all_ids), reference_network.eval()(all_ids))
    torch.testing.assert_close(sharded_network.users(all_ids), reference_network.users(all_ids))
    state_dict = kinvec.nn.get_local_state_dict(sharded_network.users)
    restored_layer = ShardedEmbedding(DIM).eval()
    restored_layer.load_state_dict(state_dict)
    torch.testing.assert_close(restored_layer(all_ids), reference_network.users(all_ids))
    with pytest.raises(InputError, match=f"only the rows of rank {rank} of {world_size}"):
        Embedding(DIM).load_state_dict(state_dict)


def run_all_checks(rank, world_size, directory):
    check_training(rank, world_size, directory)
    check_shard_balance(rank, world_size)
    check_duplicate_ids_are_sent_once(rank, world_size)
    check_errors(rank, world_size)
    check_layers(rank, world_size)
    return True


def count_threads_stopped_by_destroy(rank, world_size):
    """Return the number of threads that exit when the process group is destroyed."""
    process_group, task_directory = ShardedTable(DIM)._process_group, Path("/proc/self/task")
    initial_count = len(list(task_directory.iterdir()))
    process_group._destroy_group()
    return initial_count - len(list(task_directory.iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_destroying_the_group_stops_backend_threads():
    assert min(run_on_ranks(2, count_threads_stopped_by_destroy)) >= 2


@pytest.fixture(scope="module", params=[2, 4])
def checkpoint_run(request, tmp_path_factory):
    for (
        id_type,
        settings,
    ) in TABLE_CASES.values():  # compile the kernels once, before the ranks start
        run_training_step(table := kinvec.Table(DIM, **settings), id_type, 0, [1])
        table.remove(table.keys()[:1])
    directory = tmp_path_factory.mktemp("tables")
    return directory, run_on_ranks(request.param, run_all_checks, directory)


def test_sharded_table_and_layers_match_single_process_results(checkpoint_run):
    assert all(checkpoint_run[1])


def check_reloading(rank, world_size, directory):
    for name, (id_type, _) in TABLE_CASES.items():
        resumed_table = ShardedTable(DIM)
        assert not resumed_table.resume(directory / "absent")
        assert resumed_table.resume(directory / name)
        for table in (resumed_table, ShardedTable.load(directory / f"{name}.kinvec")):
            train_and_compare(
                table, kinvec.Table.load(directory / f"{name}.kinvec"), id_type, range(10, 14), 6
            )
    return True


def test_checkpoint_resumes_with_a_different_world_size(checkpoint_run):
    directory, _ = checkpoint_run
    assert all(run_on_ranks(3, check_reloading, directory))
    for name, (id_type, _) in TABLE_CASES.items():
        tables = map(kinvec.Table.load, (directory / name, directory / f"{name}.kinvec"))
        train_and_compare(*tables, id_type, range(10, 14), 6)


def test_incomplete_checkpoint_directory_raises(checkpoint_run, tmp_path):
    with pytest.raises(InputError, match="contains no table checkpoint"):
        kinvec.Table.load(tmp_path)
    directory = shutil.copytree(checkpoint_run[0] / "sgd", tmp_path / "copy")
    next(directory.glob("part-*-1-of-*")).unlink()
    with pytest.raises(FileNotFoundError):
        kinvec.Table.load(directory)
    (directory / "table.json").write_text('{"parts": ["../sgd.kinvec"]}')
    with pytest.raises(ModelFileError, match="field 'parts' lists one"):
        kinvec.Table.load(directory)


def test_format_version_1_shards_load_with_unchanged_owner_ranks():
    directory = FIXTURE_DIRECTORY / "format-1-sharded"
    table = kinvec.Table.load(directory)
    np.testing.assert_array_equal(table.lookup(["id7", "id0"]), [[7, -7], [0, 0]])
    assert len(table) == 12
    for rank, shard_path in enumerate(sorted(directory.glob("part-*"))):
        rows = kinvec.Table.load(shard_path)._row_store.rows
        keys = to_key_batch(rows.records[:, 0], rows.text, True)
        assert set(compute_owner_ranks(keys, 2)) == {rank}


def crash_during_save(rank, world_size, directory, killed_rank):
    """Kill rank 1 while it writes its shard, or rank 0 after all shards and before the commit."""
    table, ids = ShardedTable(DIM), np.arange(500)
    table.resume(directory)
    table.assign(ids, np.full((500, DIM), 1.0))
    table.save(directory)
    assert len(list(directory.iterdir())) == world_size + 2 or rank
    table.assign(ids, np.full((500, DIM), 2.0))
    fsync_countdown = iter(range(2 if killed_rank == 0 else 1, -1, -1))
    if rank == killed_rank:
        os.fsync = lambda _: next(fsync_countdown) > 1 or os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(LostRankError, match="lost a peer"):
        table.save(directory)
    return True


def test_sigkill_during_save_preserves_the_committed_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for killed_rank in (1, 0):
        assert run_on_ranks(2, crash_during_save, tmp_path, killed_rank)[1 - killed_rank]
        assert len(list(tmp_path.iterdir())) > 4
        np.testing.assert_array_equal(kinvec.Table.load(tmp_path).lookup(np.arange(500)), 1)


def measure_peer_timeout(rank, world_size):
    from kinvec.distributed.rendezvous import get_process_group

    get_process_group()
    os.environ["KINVEC_TIMEOUT"] = "2"
    process_group = get_process_group()
    result = process_group.run_on_rank_zero(lambda: time.sleep(2.5) or "slow")
    assert result == (None if rank else "slow")
    if rank:
        os.kill(os.getpid(), signal.SIGSTOP)
    start_time = time.monotonic()
    with pytest.raises(LostRankError, match="timed out after 2 s"):
        process_group.run_with_heartbeat(lambda: time.sleep(100))
    return time.monotonic() - start_time


def test_heartbeat_tolerates_a_slow_peer_and_times_out_on_a_stopped_one():
    assert 2 <= run_on_ranks(2, measure_peer_timeout, stopped_ranks=[1])[0] < 50


def test_missing_job_environment_error_mentions_torchrun():
    with pytest.raises(InputError, match="Launch the program with torchrun"):
        ShardedTable(DIM)
