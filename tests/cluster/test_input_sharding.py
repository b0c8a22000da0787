"""The ranks' byte ranges partition a text corpus."""

import gzip
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from kinvec.cluster.input_sharding import TextShard

pytestmark = pytest.mark.slow

LINES = [f"第{number}回 café n{number} 孙悟空大闹天宫" for number in range(3_000)]
FILE_CONTENTS = {
    "utf-8": "\n".join(LINES).encode(),
    "windows": "\r\n".join(LINES).encode("utf-8-sig"),
    "gb18030": "\n".join(LINES).encode("gb18030"),
    "utf-16": "\n".join(LINES).encode("utf-16"),
    "gzip": gzip.compress("\n".join(LINES).encode()),
    "single line": " ".join(LINES).encode(),
    "single gzip line": gzip.compress(" ".join(LINES).encode()),
}


def create_stub_process_group(rank, world_size):
    """Return the subset of `ProcessGroup` that listing files requires."""
    return SimpleNamespace(
        rank=rank,
        world_size=world_size,
        run_with_heartbeat=lambda function: function(),
        require_equal=lambda *_: None,
    )


@pytest.mark.parametrize("file_format", FILE_CONTENTS)
@pytest.mark.parametrize("world_size", [2, 7])
def test_shards_are_balanced_and_contain_each_token_once(write_file, file_format, world_size):
    content = FILE_CONTENTS[file_format]
    paths = [write_file(content, "a"), write_file(content, "b"), write_file("", "empty")]
    paths = paths[: world_size // 2]
    shards = [
        "\n".join(TextShard(create_stub_process_group(rank, world_size), paths, None, True))
        for rank in range(world_size)
    ]
    expected_tokens = " ".join(LINES).split() * min(len(paths), 2)
    assert sorted(" ".join(shards).split()) == sorted(expected_tokens)
    expected_sizes = [len(expected_tokens) / world_size] * world_size
    assert [len(shard.split()) for shard in shards] == pytest.approx(expected_sizes, 0.1)
    if "line" not in file_format:
        assert {line for shard in shards for line in shard.splitlines()} - {""} == set(LINES)
