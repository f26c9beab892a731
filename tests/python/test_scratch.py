import gc
import mmap
import tracemalloc
import weakref

import numpy as np
import pytest

from rankwise.errors import InvalidError, LimitError, OutOfMemoryError, StateError
from rankwise.scratch import Buffer, Scratch, Statistics


@pytest.fixture(params=["numpy", "torch"])
def kit(request):
    """A set, and the library whose types it takes."""
    if request.param == "numpy":
        return Scratch(), np
    torch = pytest.importorskip("torch")
    from rankwise.torch.scratch import Scratch as TorchScratch

    return TorchScratch(), torch


def test_views_share_memory_until_growth_and_outlive_it(kit):
    scratch, library = kit
    old = scratch.get_tensor((256, 1024), library.float32, "a")
    old[...] = 1
    scratch.get_tensor(3, library.float32, "a")[...] = 2
    for dtype, name in (library.int32, "a"), (library.float32, "b"):
        scratch.get_tensor([3], dtype, name)[...] = 3
    scratch.get_tensor((512, 1024), library.float32, "a")[...] = 4
    assert scratch.statistics() == Statistics(3, 2**21 + 24, 3 * 2**20 + 24, 5, 4)
    assert scratch.buffers()[0] == Buffer("a", "float32", 2**21, 3, 2)
    scratch.clear()
    assert scratch.statistics() == Statistics(0, 0, 3 * 2**20 + 24, 5, 4)
    assert old[0, :4].tolist() == [2, 2, 2, 1] and old.sum() == 2**18 + 3


def test_shapes_may_be_empty_but_not_negative(kit):
    scratch, library = kit
    for shape in (), (0,), (2, 0, 3):
        assert tuple(scratch.get_tensor(shape, library.int8, "a").shape) == shape
    with pytest.raises(InvalidError, match="0 or more"):
        scratch.get_tensor((-1, -2), library.int8, "a")


def test_a_failed_request_keeps_the_buffer():
    scratch = Scratch(alignment=4096)
    first = scratch.get_tensor(4, "u1", "a")
    for shape, dtype, kind in [
        (2**62, "u1", OutOfMemoryError),
        ((2**40, 2**40), "u1", LimitError),
        ((1,) * 17, "u1", InvalidError),
        (1, object, InvalidError),
    ]:
        with pytest.raises(kind):
            scratch.get_tensor(shape, dtype, "a")
    assert first.ctypes.data % 4096 == 0 and scratch.get_tensor(2, "u1", "a").ctypes.data == first.ctypes.data


def test_a_callers_memory_is_held_until_its_last_view_goes():
    given = []

    def allocate(size):
        memory = mmap.mmap(-1, size)
        given.append(weakref.ref(memory))
        return memory

    scratch = Scratch(alignment=2**16, allocator=allocate)
    old = scratch.get_tensor(4, "u1", "a")[1:]
    scratch.get_tensor(8, "u1", "a")
    del scratch
    gc.collect()
    old[:] = 7
    assert old.ctypes.data % 2**16 == 1 and b"\7\7\7" in given[0]()[:] and given[1]() is None
    del old
    assert given[0]() is None


def test_a_bad_allocator_is_an_error():
    shared = bytearray(1000)
    for allocator, kind, words in [
        (bytes, InvalidError, "read-only"),
        (lambda size: bytearray(size - 1), InvalidError, "gave 70"),
        (lambda size: shared, InvalidError, "still in use"),
        (lambda size: 1 / 0, ZeroDivisionError, "zero"),
    ]:
        scratch = Scratch(allocator=allocator)
        with pytest.raises(kind, match=words):
            for name in "ab":
                scratch.get_tensor(8, "u1", name)
    meddling = Scratch(allocator=lambda size: meddling.clear())
    with pytest.raises(StateError, match="busy"):
        meddling.get_tensor(8, "u1", "a")


def test_warm_requests_keep_no_memory():
    scratch = Scratch()
    scratch.get_tensor((64, 64), np.float32, "a")
    tracemalloc.start()
    for step in range(50_000):
        scratch.get_tensor((step % 64, 64), np.float32, "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 and scratch.statistics().allocations == 1


def test_tensors_carry_no_history_and_survive_inference_mode():
    torch = pytest.importorskip("torch")
    from rankwise.torch.scratch import Scratch as TorchScratch

    scratch = TorchScratch()
    with torch.inference_mode():
        device = scratch.get_tensor(4, torch.bfloat16, "a").zero_().device
    assert device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    weight = torch.ones(4, device=device, requires_grad=True)
    for _ in range(2):
        view = scratch.get_tensor(4, torch.bfloat16, "a")
        assert not view.requires_grad
        view.copy_(3 * weight).sum().backward()
    assert weight.grad.tolist() == [6] * 4
    assert TorchScratch("meta").get_tensor(torch.Size([2, 3]), torch.complex64, "a").is_meta
