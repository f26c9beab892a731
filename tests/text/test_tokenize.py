"""Text to token files, judged by an independent reader."""

import bz2
import gzip
import json
import lzma
import random

import pytest

from rankwise import errors
from rankwise.text import Tokenizer
from rankwise.tokens import TokenFile, tokenize

CHUNK_BYTES = 512 << 10


@pytest.fixture
def convert(tmp_path, formats, bpe):
    """Tokenizes some bytes, and gives the documents as text. The report is left in `convert.report`."""

    def convert(content, name="input.txt", **options):
        (tmp_path / name).write_bytes(content)
        convert.report = tokenize(bpe, tmp_path / name, tmp_path / "out", **options)
        return [bpe.decode(ids) for ids in formats.read_megatron(tmp_path / "out")[1]]

    return convert


def jsonl(texts, **options):
    return "".join(json.dumps({"id": 1, "text": text}, **options) + "\n" for text in texts).encode()


def test_each_line_is_a_document(convert):
    assert convert(b"one\ntwo \n") == ["one\n", "two \n"]
    assert convert(b"one\ntwo \n", append_eod=True) == ["one<|endoftext|>", "two <|endoftext|>"]
    assert convert(b"one\n\ntwo", input_format="whole") == ["one\n\ntwo\n"]
    assert convert.report == (convert.report.tokens, 1, 0, 8, 8)


def test_a_lone_cr_ends_lines_only_where_there_is_no_lf(convert):
    assert convert(b"one\rtwo\n") == ["one\rtwo\n"]
    assert convert(b"one\r" + b"\r" * CHUNK_BYTES + b"two\rthree") == ["one\n", "two\n", "three\n"]


def test_json_lines(convert, scripts):
    texts = [scripts, 'a "quote", \\ \b\f\r\n\0/', "\u2028\U0001f600"]
    for options in {}, {"ensure_ascii": False, "separators": (",", ":")}:
        assert convert(jsonl(["", *texts], **options)) == texts
    nested = b'{"m": {"text": "no", "x": [1, -2.5e3, null, {}, []]}, "te\\u0078t": "a\\/b", "body": "c"}'
    assert (convert(nested), convert(nested, json_key="body")) == (["a/b"], ["c"])
    assert convert(nested, input_format="lines") == [nested.decode() + "\n"]


def test_json_is_accepted_exactly_when_python_accepts_it(convert):
    draw, lines, expected = random.Random(2), [], []
    for _ in range(20_000):
        line = list(r'{"a": [1.5e-3, true, {"b": null}, -0], "text": "x\u00e9\n\"y", "c": NaN}')
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(line))
            line[at : at + draw.randint(0, 1)] = draw.choice(["", *'{}[]",:\\ \t01-+.eux'])
        lines.append("".join(line))
        try:
            expected.append(json.loads(lines[-1])["text"])
        except (ValueError, KeyError):
            continue
    assert convert("\n".join(lines).encode(), "input.jsonl", skip_bad_lines=True) == expected
    assert convert.report.skipped_lines == len(lines) - len(expected)


@pytest.mark.parametrize("clean", [b"one\ntwo\n", jsonl(["one\n", "two\n"])], ids=["text", "jsonl"])
def test_harmless_changes_give_the_clean_result(convert, clean):
    first, second = clean.splitlines(keepends=True)
    for content in [
        b"\xef\xbb\xbf" + first + b"\xef\xbb\xbf" + second,
        clean.replace(b"\n", b"\r\n"),
        b"\n \r\n" + first + b"\t\n\n" + second + b"\n",
        clean.replace(b"\n", b"\r"),
        clean[:-1],
        gzip.compress(first) + gzip.compress(second) + bytes(9),
    ]:
        assert convert(content) == ["one\n", "two\n"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one\n".encode("utf-16"), "is UTF-16.*iconv"),
        ("one\n".encode("utf-16-le"), "looks like UTF-16LE"),
        ("one\n".encode("utf-32"), "is UTF-32"),
        (gzip.compress("one\n".encode("utf-16")), "is UTF-16"),
        (lzma.compress(b"one\n"), "compressed with xz"),
        (bz2.compress(b"one\n"), "compressed with bzip2"),
        (b"\x28\xb5\x2f\xfd\x04\x58", "compressed with zstd"),
        (b"PK\x03\x04\x14\0", "zip archive"),
        (b"PAR1\x15\x04", "Parquet"),
        (gzip.compress(b"one\n" * 99)[:-5], "truncated"),
        (gzip.compress(b"one\n")[:-8] + bytes(8), "incorrect data check"),
        (b" \n\n", "nothing is written"),
        (b'{"quoted," she said}', "--input-format lines reads plain text"),
    ],
)
def test_other_files_are_named_for_what_they_are(convert, tmp_path, content, message):
    with pytest.raises(errors.FormatError, match=f"input.txt.*{message}"):
        convert(content)
    assert [path.name for path in tmp_path.iterdir()] == ["input.txt"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "caf\xe9"}', r"invalid UTF-8 \(0xE9\) at byte 14"),
        (b'{"text": "a"', "bad JSON: expected ',' or '}' at byte 13"),
        (b'["a"]', "bad JSON: the line is an array"),
        (b'{"body": "a"}', 'the key "text" is missing; .* such as "body"'),
        (b'{"text": null}', 'the key "text" does not hold a string'),
        (b'{"text": "\\ud83d"}', "invalid Unicode: .* half of a surrogate pair"),
        (b'{"a": ' + b"[" * 202 + b"]" * 202 + b"}", "the JSON is nested deeper than the limit of 200"),
        (jsonl(["a" * 2000]).strip(), "the line is longer than the limit of 2000 bytes"),
        (b"a" * (3 * CHUNK_BYTES), "the line is longer than the limit of 2000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_located_or_skipped(convert, caplog, line, message):
    good = b'{"text": "ok"}' + b" " * 1000 + b"\n\n"
    content = good * 600 + line + b"\n" + good + line
    with pytest.raises(errors.Error, match=f"input.jsonl, line 1201: {message}"):
        convert(content, "input.jsonl", max_line_bytes=2000, threads=3)
    assert convert(content, "input.jsonl", max_line_bytes=2000, skip_bad_lines=True) == ["ok"] * 601
    assert convert.report.skipped_lines == 2
    assert "input.jsonl, line 1204" in caplog.text


def test_a_piece_past_the_limit_is_a_bad_line(convert):
    with pytest.raises(errors.LimitError, match="line 2: a run of letters"):
        convert(b"one\n" + b"a" * (2**24 + 1))


def test_lines_are_counted_in_each_input(tmp_path, bpe):
    (tmp_path / "a").write_bytes(b"one\ntwo")
    (tmp_path / "b").write_bytes(b"three\n\xff\n")
    with pytest.raises(errors.FormatError, match="/b, line 2"):
        tokenize(bpe, [tmp_path / "a", tmp_path / "b"], tmp_path / "out")


@pytest.mark.parametrize("input_format", ["lines", "whole"])
@pytest.mark.parametrize("model", ["bpe", "wordpiece"])
def test_any_threads_give_the_ids_of_encode(request, tmp_path, formats, scripts, model, input_format):
    tokenizer, draw = request.getfixturevalue(model), random.Random(4)
    lines = [line + "\n" for line in scripts.split("\n")] + ["\n", " \n", "  a\n"] * 9
    texts = ["".join(draw.choices(lines, k=15_000)), "long " * CHUNK_BYTES + "\n", "a\n"]
    inputs = [tmp_path / str(i) for i in range(len(texts))]
    for path, text in zip(inputs, texts, strict=True):
        path.write_text(text, "utf-8")
    outputs = set()
    for threads in 1, 2, 7:
        tokenize(
            tokenizer, inputs, tmp_path / "out", input_format=input_format, add_special=True, threads=threads
        )
        outputs.add(((tmp_path / "out.bin").read_bytes(), (tmp_path / "out.idx").read_bytes()))
    assert len(outputs) == 1
    if input_format == "lines":
        texts = [line + "\n" for line in "".join(texts).split("\n") if line.strip()]
    expected = [ids.tolist() for ids in tokenizer.encode_batch(texts, add_special=True)]
    assert formats.read_megatron(tmp_path / "out") == (8, expected)


@pytest.mark.parametrize(
    ("size", "code", "magic"),
    [(65499, 8, 20240520), (65500, 4, 20240520), (65536, 4, 20240520), (65537, 4, 20240801)],
)
def test_the_vocabulary_decides_the_width(tmp_path, formats, size, code, magic):
    (tmp_path / "ids").write_text(f"0 {size - 2}\n7\n")
    null, prefix = Tokenizer.null(size), tmp_path / "new" / "folder" / "out"
    tokenize(null, tmp_path / "ids", prefix, append_eod=True)
    assert formats.read_megatron(prefix) == (code, [[0, size - 2, size - 1], [7, size - 1]])
    fingerprint = TokenFile(prefix).fingerprint
    tokenize(null, tmp_path / "ids", prefix, append_eod=True, output_format="llmc")
    assert formats.read_llmc(f"{prefix}.bin") == (magic, [0, size - 2, size - 1, 7, size - 1])
    assert TokenFile(prefix).fingerprint == fingerprint
    assert [path.name for path in prefix.parent.iterdir()] == ["out.bin"]


def test_progress_can_abandon_the_work(convert, tmp_path, formats):
    reports = []
    convert(b"old\n", progress=reports.append)
    assert reports[-1] == convert.report
    old = formats.read_megatron(tmp_path / "out")
    with pytest.raises(ZeroDivisionError):
        convert(b"new\n", progress=lambda report: 1 / 0)
    assert formats.read_megatron(tmp_path / "out") == old


def test_bad_requests_fail_before_the_work(convert, tmp_path, bpe):
    for name, options, message in [
        ("out.bin", {}, "would replace the input"),
        ("a", {"input_format": "csv"}, "input_format is 'csv'; choose one of auto"),
        ("a", {"json_key": "x", "input_format": "lines"}, "not JSON Lines"),
        ("a", {"threads": -1}, "threads is -1"),
        ("a", {"max_line_bytes": 2**30 + 1}, "at most 1073741824"),
    ]:
        with pytest.raises(errors.InvalidError, match=message):
            convert(b"one\n", name, **options)
    for inputs, prefix, message in [
        ([], tmp_path / "out", "no inputs"),
        ([tmp_path], tmp_path / "out", "is a folder"),
        ([tmp_path / "a", tmp_path / "b"], tmp_path / "out", "cannot open .*/b: No such file"),
        ([tmp_path / "a"], f"{tmp_path}/", "has no file name"),
    ]:
        with pytest.raises(errors.Error, match=message):
            tokenize(bpe, inputs, prefix, progress=pytest.fail)
