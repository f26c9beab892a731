import os

import pytest

import rankwise as rw


def test_a_failure_is_an_ordinary_exception_with_the_librarys_message():
    with pytest.raises(ValueError, match='"mmx"; use portable') as caught:
        rw.select_kernel("mmx")
    assert isinstance(caught.value, rw.Error)


def test_cpu_count_follows_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert rw.cpu_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)
