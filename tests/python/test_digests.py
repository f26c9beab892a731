import numpy as np
import pytest

import rankwise as rw
from rankwise.errors import MismatchError
from thread_ranks import on_ranks


def reference(array):
    """Written from docs/formats.md."""
    total = 0
    for index, bits in enumerate(array.reshape(-1).view(f"<u{array.itemsize}").tolist()):
        state = ((index + 1) * 0x9E3779B97F4A7C15 % 2**64) ^ bits
        for number, multiplier in enumerate((0xD2511F52, 0xCD9E8D56, 0xBB67AE86)):
            if number:
                state = (state >> 32) + (state % 2**32 << 32)
            state ^= state % 2**32 * multiplier
        total += state
    return total % 2**64


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_digests_follow_their_description(dtype):
    array = np.random.default_rng(1).uniform(0, 200, (37, 11)).astype(dtype)
    assert rw.digest(array) == reference(array)
    assert rw.digest(array.T) == reference(array.T.copy())


def test_known_answers():
    array = np.arange(5, dtype="float32")
    assert rw.digest(array) == reference(array) == 0x3AA387E920312DAB
    assert rw.digest_tensors({"weight": array}) == 0xF9D1F2261115037F


def test_shards_add_up_and_a_drifting_replica_is_named():
    whole, mesh = np.arange(35.0).reshape(5, 7), rw.Mesh({"dp": 3, "tp": 2})

    def digest(comm, drifts):
        shard = mesh.shard(whole.shape, [rw.Replicate(), rw.Shard(1)], comm.rank)
        return rw.digest_tensors(
            {"w": rw.LocalTensor(shard.take(whole) + (comm.rank == drifts), shard)}, comm
        )

    assert on_ranks(6, lambda comm: digest(comm, None)) == [rw.digest_tensors({"w": whole})] * 6
    for error in on_ranks(6, lambda comm: digest(comm, 3)):
        assert isinstance(error, MismatchError)
        assert "rank 3" in str(error)
