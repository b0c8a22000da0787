"""The subprocess through which the comparisons call gensim."""

import re

import gensim_process
import pytest

from tests.support.paths import REPOSITORY_ROOT


def test_an_error_is_raised_with_its_traceback_and_later_requests_work(gensim):
    with pytest.raises(gensim_process.GensimError, match="KeyError: \"Key 'absent' not present"):
        gensim.models.KeyedVectors(4)["absent"]
    assert gensim.utils.deaccent("é") == "e"


def test_printed_output_does_not_corrupt_a_reply(gensim_subprocess):
    assert gensim_subprocess.import_module("os").write(1, b"text\n") == 5


def test_an_object_is_freed_with_its_proxy(gensim, gensim_subprocess):
    vectors = gensim.models.KeyedVectors(4)
    weak_reference = gensim_subprocess.import_module("weakref").ref(vectors)
    assert weak_reference().vector_size == 4
    del vectors
    assert weak_reference() is None


def test_shared_libraries_are_locked_to_the_same_versions():
    """Arrays and SciPy's results are pickled from one environment to the other."""
    main_pins, gensim_pins = (
        re.findall(r"(?m)^(?:numpy|scipy)==\S+", (REPOSITORY_ROOT / name).read_text())
        for name in ("requirements.lock", "tools/gensim-requirements.lock")
    )
    assert len(main_pins) == 2
    assert gensim_pins == main_pins
