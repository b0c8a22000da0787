"""Growable buffers on a system without `mremap`, such as macOS."""

import mmap

import numpy as np
import pytest

import kinvec
from kinvec.storage.growable_buffer import GrowableBuffer


class MapWithFailingResize(mmap.mmap):
    """Emulates Python 3.14's `mmap` on macOS, whose `resize` raises `SystemError`."""

    def resize(self, size):
        raise SystemError("mmap: resizing not available--no mremap()")


class MapWithoutResize(mmap.mmap):
    """Emulates Python 3.15's `mmap` on macOS, which has no `resize` method."""

    @property
    def resize(self):
        raise AttributeError("'mmap.mmap' object has no attribute 'resize'")


@pytest.fixture(autouse=True, params=[MapWithFailingResize, MapWithoutResize])
def disable_mremap(request, monkeypatch):
    monkeypatch.setattr(mmap, "mmap", request.param)


def test_a_buffer_grows_without_mmap_resize():
    buffer = GrowableBuffer()
    buffer.reserve_bytes(100)
    buffer.byte_array[:100] = np.arange(100)
    buffer.reserve_bytes(3_000_000)
    assert len(buffer.byte_array) >= 3_000_000
    assert buffer.byte_array[:100].tolist() == list(range(100))
    assert not buffer.byte_array[100:].any()


def test_a_table_grows_without_mmap_resize():
    table = kinvec.Table(8)
    table.update(np.arange(10), np.ones((10, 8)))
    expected = table.lookup(np.arange(10))
    table.update(np.arange(10, 20_000), np.ones((19_990, 8)))
    assert len(table) == 20_000
    assert np.array_equal(table.lookup(np.arange(10)), expected)
