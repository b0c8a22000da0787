"""Runs a function on every rank of a distributed job, in processes that connect over loopback."""

import multiprocessing
import os
import socket
import sys
import traceback

# Ranks are forked from one server process, so the slow imports run only once.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "hypothesis", "kinvec.nn", "kinvec.cluster.training"])
_RESULT_TIMEOUT_SECONDS = 280
LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def _run_rank(function, arguments, environment, connection):
    os.environ.update(environment)
    rank, world_size = int(environment["RANK"]), int(environment["WORLD_SIZE"])
    try:
        result = function(rank, world_size, *arguments)
    except BaseException:
        result = AssertionError(f"on rank {rank}: {traceback.format_exc()}")
    connection.send(result)
    if not isinstance(result, AssertionError):
        connection.poll(None)  # keeps this rank alive until all ranks have finished


def run_on_ranks(world_size, function, *arguments, timeout=60, stopped_ranks=()):
    """Return `function(rank, world_size, *arguments)` from each rank, or None if it was killed.

    The results of `stopped_ranks` are not awaited.
    """
    shared_environment = LOOPBACK_ENVIRONMENT | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "KINVEC_TIMEOUT": str(timeout),
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
    }
    processes, connections, results = [], [], []
    try:
        for rank in range(world_size):
            parent_connection, child_connection = _CONTEXT.Pipe()
            environment = shared_environment | {"RANK": str(rank)}
            process = _CONTEXT.Process(
                target=_run_rank, args=(function, arguments, environment, child_connection)
            )
            process.start()
            child_connection.close()
            processes.append(process)
            connections.append(parent_connection)
        for rank, connection in enumerate(connections):
            results.append(None if rank in stopped_ranks else _receive_result(connection, rank))
    finally:
        for process in processes:
            process.kill()
            process.join()
    if failure_messages := [
        str(result) for result in results if isinstance(result, AssertionError)
    ]:
        raise AssertionError("\n".join(failure_messages))
    return results


def _receive_result(connection, rank):
    assert connection.poll(_RESULT_TIMEOUT_SECONDS), (
        f"rank {rank} sent no result within {_RESULT_TIMEOUT_SECONDS} s"
    )
    try:
        return connection.recv()
    except EOFError:
        return None
