"""Corpora as they ship: archives, and folders of them."""

import bz2
import contextlib
import functools
import gzip
import json
import lzma
import os
import random
import re
from pathlib import Path

import pytest

import harness
from rankwise import errors
from rankwise.text import Tokenizer
from rankwise.tokens import TokenFile, read_corpus, tokenize

zstandard = pytest.importorskip("zstandard")

NULL = Tokenizer.null(1000)
PACKERS = {
    "gz": functools.partial(gzip.compress, compresslevel=1, mtime=0),
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
    "xz": functools.partial(lzma.compress, preset=0),
    "bz2": functools.partial(bz2.compress, compresslevel=1),
}
SKIPPABLE_FRAME = bytes.fromhex("502a4d18 04000000 00000000")
MEBIBYTE_OF_LINES = (b'{"text": "1"}' + b" " * 2**16 + b"\n") * 16
each_format = pytest.mark.parametrize("ending", PACKERS)


def line(*ids):
    return json.dumps({"text": " ".join(map(str, ids))}).encode() + b"\n"


def fill(folder, files):
    """A Path stands for a link to it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def documents(tmp_path, formats):
    def documents(inputs, prefix=tmp_path / "out/corpus", **options):
        tokenize(NULL, inputs, prefix, **options)
        return formats.read_megatron(prefix)[1]

    return documents


@each_format
def test_an_archive_is_known_by_its_content_and_may_have_many_members(tmp_path, documents, ending):
    pack, text = PACKERS[ending], line(1, 2, 3) + line(4)
    padding = bytes(8) if ending in ("gz", "xz") else b""
    members = pack(b"") + pack(text[:5]) + padding + pack(text[5:]) + pack(b"") + padding
    for name, content in [(f"a.jsonl.{ending}", pack(text)), ("b", members), (f"unpacked.{ending}", text)]:
        assert documents(fill(tmp_path, {name: content}) / name) == [[1, 2, 3], [4]]
    assert read_corpus(fill(tmp_path, {"c": pack(b"one\r\n")}) / "c") == b"one\n"


def test_zstd_as_pzstd_and_the_long_mode_write_it(tmp_path, documents):
    options = zstandard.ZstdCompressionParameters(window_log=31)
    packer = zstandard.ZstdCompressor(compression_params=options).compressobj()
    long = packer.compress(line(1)) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) + packer.flush()
    assert zstandard.get_frame_parameters(long).window_size == 2**31
    content = (
        SKIPPABLE_FRAME + long + b"\x5e" + SKIPPABLE_FRAME[1:] + zstandard.compress(line(2)) + SKIPPABLE_FRAME
    )
    assert documents(fill(tmp_path / "in", {"a.jsonl.zstd": content})) == [[1], [2]]


@each_format
def test_the_name_inside_an_archives_says_that_it_is_json(tmp_path, documents, ending):
    with pytest.raises(errors.FormatError, match="line 1: bad JSON"):
        documents(fill(tmp_path / "in", {f"a.json.{ending}": PACKERS[ending](b"1 2\n")}))


@each_format
def test_every_truncation_is_refused(tmp_path, documents, ending):
    content, name = PACKERS[ending](line(*range(30))), f"a.{ending}"
    for damaged in [
        *(content[:size] for size in range(len(content))),
        content + content[:-1],
        content + b"x",
    ]:
        with pytest.raises(errors.FormatError, match=f"cannot unpack .*{name}: it is (truncated|damaged)"):
            documents(fill(tmp_path, {name: damaged}) / name, skip_bad_lines=True, threads=1)
    assert not any((tmp_path / "out").iterdir())


@each_format
def test_no_flipped_bit_changes_the_ids(tmp_path, documents, ending):
    """Some bits, such as those of gzip's time stamp, mean nothing to the text."""
    content, name, draw = PACKERS[ending](line(*range(30)) + line(7)), f"a.{ending}", random.Random(1)
    refusals = 0
    for at in range(len(content)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << draw.randrange(8)
        try:
            found = documents(fill(tmp_path, {name: damaged}) / name, skip_bad_lines=True, threads=1)
        except errors.FormatError as error:
            assert "cannot unpack" in str(error)
            refusals += 1
        else:
            assert found == [list(range(30)), [7]]
    assert refusals >= len(content) - 10


@pytest.mark.parametrize("tokenizer", [NULL, lambda text: [0]], ids=["ours", "other"])
def test_a_bad_line_in_a_damaged_archive_is_blamed_on_the_damage(tmp_path, tokenizer):
    text = MEBIBYTE_OF_LINES * 2
    damaged = gzip.compress(text, compresslevel=0).replace(b'"1"', b'"1#', 1)
    options = {} if tokenizer is NULL else {"vocab_size": 1}
    for content, message in [
        (damaged, r"a.gz: it is damaged \(incorrect data check"),
        (PACKERS["gz"](b"{}\n" + text), r"a.gz, line 1: .* such lines\)$"),
        (PACKERS["gz"](b"{}\n") + PACKERS["gz"](text) * 20, "a.gz, line 1: .*; gzip -t tells whether"),
    ]:
        with pytest.raises(errors.FormatError, match=message):
            tokenize(tokenizer, fill(tmp_path, {"a.gz": content}) / "a.gz", tmp_path / "out", **options)


def test_a_folder_is_read_depth_first_by_the_bytes_of_its_names(tmp_path, documents):
    names = [
        "B.jsonl",
        "_a.ndjson",
        "a/z.json",
        "a.jsonl",
        "dataset_1.json",
        "license-1.jsonl",
        "p-10.jsonl",
        "p-9.jsonl",
        "\xe9.jsonl",
    ]
    files = {name: line(number) for number, name in reversed(list(enumerate(names)))}
    folder = fill(tmp_path / "in", files | {"q.00001-of-00002.gz": PACKERS["gz"](line(99))})
    expected = [[0], [1], [2], [3], [4], [5], [6], [7], [99], [8]]
    assert documents(folder) == expected
    assert documents([f"{folder}/a/", folder / "B.jsonl", folder]) == [[2], [0], *expected]


def test_what_lies_beside_a_corpus_is_left_out(tmp_path, documents, caplog):
    beside = """README.md README LICENSE.txt .gitattributes ._a.jsonl .cache/huggingface/a.jsonl.incomplete .git/HEAD
        dataset_infos.json SHA256SUMS md5sum.txt _SUCCESS __MACOSX/a.jsonl vocab.json merges.txt out.bin.tmp-1-2.old"""
    folder = fill(tmp_path / "in", dict.fromkeys(beside.split(), line(9)) | {"data/a.jsonl": line(1)})
    for _ in range(2):
        assert documents(folder, folder / "out") == [[1]]
    assert not caplog.text
    os.mkfifo(fill(folder, {"download.py": b"9"}) / "pipe")
    assert documents(folder) == [[1]]
    assert f"left out {folder}/download.py, and others" in caplog.text


def test_the_format_decides_which_names_count(tmp_path, documents):
    folder = fill(tmp_path / "in", {"a.c": b"1", "b.txt": b"2", "README.md": b"9", "wiki_00": b"3"})
    assert documents(folder) == [[2], [3]]
    assert documents(folder, input_format="whole") == [[1], [2], [3]]
    folder = fill(tmp_path / "mixed", {"a.jsonl": line(1), "urls.txt": b"9"})
    assert documents(folder, input_format="jsonl") == documents(folder, json_key="text") == [[1]]


def test_links_are_followed_to_each_file_once(tmp_path, documents):
    links = {
        "a.jsonl": "../blobs/f00d",
        "c": "b",
        "d.jsonl": "b/a.jsonl",
        "b/loop": "..",
        "up": "..",
        "z.log": "gone",
    }
    fill(tmp_path, {"blobs/f00d": line(1), "outside.jsonl": line(9), "in/b/a.jsonl": line(2)})
    assert documents(fill(tmp_path / "in", {name: Path(to) for name, to in links.items()})) == [[1], [2]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"README.md": b"1"}, "holds no corpus files"),
        ({"a.csv": b"1"}, "holds no JSON Lines or .txt files; .* such as .*a.csv"),
        ({"a.jsonl": line(1), "urls.txt": b"1"}, "holds both .*a.jsonl and .*urls.txt"),
        ({"a.jsonl": line(1), "a.jsonl.gz": gzip.compress(line(1))}, "seem to be the same text"),
        ({"a.jsonl.gz": b"", "a.jsonl.zst": b""}, "a.jsonl.gz and .*a.jsonl.zst seem to be the same text"),
        ({"a.jsonl": line(1), "b.jsonl.zst.part": b""}, "b.jsonl.zst.part is an unfinished download"),
        ({"a.jsonl": line(1), "b.tar.gz": b""}, "b.tar.gz is in a format that rankwise does not read"),
        ({"a.jsonl": line(1), "b.jsonl": Path("gone")}, "cannot open .*b.jsonl: No such file"),
        ({"a.jsonl.zst": b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_in_doubt_is_refused(tmp_path, documents, files, message):
    with pytest.raises(errors.Error, match=message):
        documents(fill(tmp_path / "in", files))


def peak_kib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@contextlib.contextmanager
def held_at_a_pipe(tmp_path, inputs, threads):
    """Runs the command, whose input "pipe" stays silent until the block ends."""
    os.mkfifo(tmp_path / "pipe")
    flags = [
        "--tokenizer-type=NullTokenizer",
        "--vocab-size=1000",
        f"--threads={threads}",
        "--output-prefix=out",
    ]
    with harness.started(
        harness.BIN / "rankwise", "tokenize", *flags, "--input", *inputs, cwd=tmp_path
    ) as process:
        with open(tmp_path / "pipe", "wb") as pipe:
            yield process
            pipe.write(line(0))
        assert process.wait(60) == 0
    (tmp_path / "pipe").unlink()


@each_format
def test_memory_does_not_follow_what_an_archive_expands_to(tmp_path, ending):
    member, peaks = PACKERS[ending](MEBIBYTE_OF_LINES), []
    assert len(member) < 2**20 / 200
    for mebibytes in 2, 40:
        fill(tmp_path, {"a": member * mebibytes})
        with held_at_a_pipe(tmp_path, ["a", "pipe"], threads=2) as process:
            peaks.append(peak_kib(process))
    assert peaks[1] < peaks[0] + 12 * 1024
    assert TokenFile(tmp_path / "out").num_documents == 40 * 16 + 1


def test_later_archives_are_unpacked_early_and_wait_on_the_disk(tmp_path):
    def unnamed_bytes(process):
        total = 0
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += link.stat().st_size if link.stat().st_nlink == 0 else 0
        return total

    files = {f"in/{number}.zst": PACKERS["zst"](line(*[number] * 4096) * 64) * 32 for number in (1, 2)}
    ids_bytes = 2 * 2 * 4096 * 64 * 32
    with held_at_a_pipe(fill(tmp_path, files), ["pipe", "in"], threads=2) as process:
        harness.wait_until(lambda: unnamed_bytes(process) > 0.9 * ids_bytes)
        assert peak_kib(process) * 1024 < ids_bytes / 2
    file = TokenFile(tmp_path / "out")
    assert [file.document(i)[-1] for i in range(file.num_documents)] == [0, *[1] * 2048, *[2] * 2048]
