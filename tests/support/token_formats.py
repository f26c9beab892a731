"""A reader and a writer of token files, written from docs/formats.md and sharing no code with ours."""

import itertools
import struct
from pathlib import Path

import numpy as np

DTYPES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
LLMC = {(20240520, 1): "<u2", (20240801, 7): "<u4"}


def read_megatron(prefix):
    """The dtype code, and each document's ids."""
    index, data = Path(f"{prefix}.idx").read_bytes(), Path(f"{prefix}.bin").read_bytes()
    magic, version, code, n, m = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    entries = struct.unpack(f"<{n}i{n}q{m}q", index[34:])
    lengths, offsets, bounds = entries[:n], entries[n : 2 * n], entries[2 * n :]
    assert (bounds[0], bounds[-1], len(data)) == (0, n, sum(lengths) * np.dtype(DTYPES[code]).itemsize)
    sequences = [
        np.frombuffer(data, DTYPES[code], *place).tolist() for place in zip(lengths, offsets, strict=True)
    ]
    return code, [[*itertools.chain(*sequences[start:end])] for start, end in itertools.pairwise(bounds)]


def write_megatron(prefix, documents, code=8, modes=False):
    """Each document is a list of sequences."""
    sequences = [np.array(ids, DTYPES[code]) for document in documents for ids in document]
    n, bounds = len(sequences), [0, *itertools.accumulate(map(len, documents))]
    offsets = [0, *itertools.accumulate(ids.nbytes for ids in sequences)][:n]
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, n, len(bounds))
    entries = struct.pack(f"<{n}i{n}q{len(bounds)}q", *map(len, sequences), *offsets, *bounds)
    Path(f"{prefix}.idx").write_bytes(header + entries + bytes(n if modes else 0))
    Path(f"{prefix}.bin").write_bytes(b"".join(ids.tobytes() for ids in sequences))


def read_llmc(path):
    """The magic number, and the ids."""
    data = Path(path).read_bytes()
    magic, version, count, *unused = struct.unpack_from("<256i", data)
    ids = np.frombuffer(data[1024:], LLMC[magic, version])
    assert count == len(ids)
    assert not any(unused)
    return magic, ids.tolist()


def write_llmc(path, ids, magic=20240520, version=1):
    header = struct.pack("<256i", magic, version, len(ids), *[0] * 253)
    Path(path).write_bytes(header + np.array(ids, LLMC[magic, version]).tobytes())
