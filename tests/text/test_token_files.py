"""Reading token files that an independent writer made, sound and damaged."""

import multiprocessing
import pickle
import struct

import numpy as np
import pytest

from rankwise import errors
from rankwise.data import Sampler
from rankwise.tokens import TokenDataset, TokenFile, is_token_file

DOCUMENTS = [[[1, 2, 3], [4]], [], [[], [5, 6, 7, 8, 9, 100]]]
IDS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 100]


@pytest.fixture
def prefix(tmp_path, formats):
    formats.write_megatron(tmp_path / "corpus", DOCUMENTS)
    return tmp_path / "corpus"


@pytest.mark.parametrize(
    ("code", "modes"), [(1, False), (2, False), (3, False), (4, True), (5, False), (8, False)]
)
def test_megatrons_format(tmp_path, formats, prefix, code, modes):
    formats.write_megatron(tmp_path / "v1.2", DOCUMENTS, code, modes)
    for name in "v1.2", "v1.2.bin", "v1.2.idx":
        file = TokenFile(tmp_path / name)
        assert (file.format, file.dtype, file.num_tokens) == ("megatron", formats.DTYPES[code], 10)
        assert [file.document(i).tolist() for i in range(file.num_documents)] == [IDS[:4], [], IDS[4:]]
        assert (file.read().tolist(), file.read(8, 1).tolist(), file.max_id()) == (IDS, [9], 100)
        assert file.fingerprint == TokenFile(prefix).fingerprint
        assert is_token_file(tmp_path / name)


@pytest.mark.parametrize(("name", "magic", "version"), [("a.bin", 20240520, 1), ("b", 20240801, 7)])
def test_llmcs_format(tmp_path, formats, prefix, name, magic, version):
    formats.write_llmc(tmp_path / name, IDS, magic, version)
    file = TokenFile(tmp_path / name)
    assert (file.format, file.num_documents, file.document(-1).tolist()) == ("llmc", 1, IDS)
    assert file.fingerprint == TokenFile(prefix).fingerprint


def test_bare_tokens_may_spell_llmcs_magic(prefix, formats):
    ids = [*struct.unpack("<4H", struct.pack("<2i", 20240520, 1)), *range(600)]
    formats.write_megatron(prefix, [[ids]])
    assert (TokenFile(prefix).format, TokenFile(prefix).read().tolist()) == ("megatron", ids)


def test_samples_overlap_by_one_and_cross_documents(prefix):
    dataset = TokenDataset(prefix, 3)
    assert [ids.tolist() for ids in dataset] == [[1, 2, 3, 4], [4, 5, 6, 7], [7, 8, 9, 100]]
    assert (dataset[-1].dtype, dataset[np.int64(-3)][0], dataset[0].flags.writeable) == (np.int64, 1, True)
    assert [len(TokenDataset(prefix, length)) for length in (1, 4, 5, 9)] == [9, 2, 1, 1]
    assert sorted(dataset[i][0] for i in Sampler(len(dataset), rank=0, world_size=1)) == [1, 4, 7]
    for call, arguments in (
        (dataset.__getitem__, [3]),
        (dataset.file.document, [3]),
        (dataset.file.read, [8, 3]),
    ):
        with pytest.raises(IndexError, match="corpus holds"):
            call(*arguments)
    for length, message in (10, "holds 10 tokens, but one sample takes 11"), (0, "seq_length is 0"):
        with pytest.raises(errors.InvalidError, match=message):
            TokenDataset(prefix, length)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_the_same_samples(prefix, monkeypatch, method):
    monkeypatch.chdir(prefix.parent)
    dataset = TokenDataset("corpus", 4)
    monkeypatch.chdir("/")
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert np.array_equal(pool.map(dataset.__getitem__, [0, 1]), list(dataset))


def test_a_pickle_notices_another_file(prefix, formats):
    saved = pickle.dumps(TokenDataset(prefix, 2))
    formats.write_megatron(prefix, [[IDS[::-1]]])
    with pytest.raises(errors.MismatchError, match="has changed"):
        pickle.loads(saved)


def test_a_large_files_fingerprint_covers_both_ends(tmp_path, formats):
    seen = set()
    for place in 0, -1, slice(0):
        ids = np.zeros(2**23 + 5, np.uint16)
        ids[place] = 1
        formats.write_llmc(tmp_path / "large.bin", ids)
        seen.add(TokenFile(tmp_path / "large").fingerprint)
    assert len(seen) == 3


def test_every_other_length_is_refused(tmp_path, formats, prefix):
    formats.write_llmc(tmp_path / "other.bin", IDS)
    for path in prefix.with_suffix(".bin"), prefix.with_suffix(".idx"), tmp_path / "other.bin":
        whole = path.read_bytes()
        for size in *range(min(len(whole), 130)), len(whole) - 2, len(whole) + 1, len(whole) + 2:
            path.write_bytes(whole.ljust(size, b"\0")[:size])
            with pytest.raises(
                errors.FormatError, match=rf"{path.name} is (truncated|inconsistent|not a whole)"
            ):
                TokenFile(path)
        path.write_bytes(whole)


def test_every_damaged_byte_of_an_index_is_refused(prefix):
    path = prefix.with_suffix(".idx")
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        with pytest.raises(errors.FormatError, match="corpus"):
            TokenFile(prefix)


def test_what_is_not_a_token_file(tmp_path, formats, prefix):
    (tmp_path / "text.txt").write_text("Hello")
    formats.write_megatron(tmp_path / "floats", DOCUMENTS, 7)
    formats.write_megatron(tmp_path / "negative", [[[1, -4]]], 4)
    prefix.with_suffix(".idx").unlink()
    assert not is_token_file(tmp_path / "text.txt")
    for name, message in [
        ("text.txt", "make one from text with rankwise tokenize"),
        ("floats", "dtype code 7"),
        ("negative", "token 1 of .* is -4"),
        ("corpus", "there is no .*corpus.idx"),
        ("missing", "missing.bin: No such file"),
    ]:
        with pytest.raises(errors.Error, match=message):
            TokenFile(tmp_path / name).max_id()
