"""Text to token files, judged by an independent reader."""

import gzip
import json
import random

import pytest

from rankwise import errors
from rankwise.text import Tokenizer
from rankwise.tokens import TokenFile, read_corpus, tokenize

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
    assert convert.report == (convert.report.tokens, 1, 0, 8, 8, 0, 1)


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


def test_a_list_of_sentences_is_one_document(convert):
    content = jsonl([["a\n", "", '"b"'], [], [""], "c"]) + b'{"text" : [ "d" , "e" ] , "other": [1]}'
    assert convert(content, append_eod=True) == [f"{text}<|endoftext|>" for text in ('a\n"b"', "c", "de")]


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
        ("one\n".encode("utf-32"), "is UTF-32"),
        (gzip.compress("one\n".encode("utf-16"), mtime=0), "is UTF-16"),
        (gzip.compress(gzip.compress(b"one\n")), "compressed with gzip"),
        (b"\x28\xb5\x2f\xfd\x04\x58", "truncated"),
        (b"PK\x03\x04\x14\0", "zip archive"),
        (b"PAR1\x15\x04", "Parquet"),
        (gzip.compress(b"one\n" * 99, mtime=0)[:-5], "truncated"),
        (gzip.compress(b"one\n", mtime=0)[:-8] + bytes(8), "incorrect data check"),
        (b" \n\n", "nothing is written"),
        (b'{"quoted," she said}', "--input-format lines reads plain text"),
    ],
)
def test_other_files_are_named_for_what_they_are(convert, tmp_path, content, message):
    with pytest.raises(errors.FormatError, match=f"input.txt.*{message}"):
        convert(content)
    assert [path.name for path in tmp_path.iterdir()] == ["input.txt"]
    if "nothing is written" not in message and "--input-format" not in message:
        with pytest.raises(errors.FormatError, match=f"input.txt.*{message}"):
            read_corpus(tmp_path / "input.txt", must_be_utf8=False)


@pytest.mark.parametrize(
    ("content", "place"),
    [("one\n".encode("utf-16-le"), 2), ("one\n".encode("utf-16-be"), 1), (b"a" * 70 + b"\0" + b"a" * 70, 71)],
)
def test_a_nul_is_named_by_its_place(convert, tmp_path, content, place):
    message = rf"input.txt.*line 1.*\(0x00\) at byte {place}; .*iconv"
    with pytest.raises(errors.FormatError, match=message):
        convert(content)
    with pytest.raises(errors.FormatError, match=message):
        read_corpus(tmp_path / "input.txt", must_be_utf8=True)


@pytest.mark.parametrize("first", [b"broken", b"{}", b" { } ", b'["x"]', b'xt": "cut"}', b"\xff", b"a\n\nb"])
def test_json_lines_are_known_in_spite_of_bad_first_lines(convert, first):
    content = first + b"\n" + jsonl("ab")
    with pytest.raises(errors.FormatError, match="line 1: "):
        convert(content)
    assert convert(content, skip_bad_lines=True) == ["a", "b"]
    assert (convert.report.jsonl_inputs, convert.report.text_inputs) == (1, 0)


def test_json_lines_are_known_by_a_line_longer_than_a_chunk(convert):
    text = "a " * CHUNK_BYTES
    assert convert(b"broken\n" + jsonl([text]), skip_bad_lines=True) == [text]


@pytest.mark.parametrize("name", ["input", "input.json"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"text": "a"}, {"text": "b"}]),
        json.dumps([{"text": "a"}, {"text": "b"}], indent=2),
        json.dumps([{"text": "a"}] * CHUNK_BYTES),
        '\ufeff[\r\n{"text": "a"},\r\n{"text": "b"}\r\n]',
        '["a", "b"]',
        "[[1, 2.5], [3]]",
        "[]",
    ],
    ids=range(7),
)
def test_a_json_array_is_refused_whole(convert, name, text):
    with pytest.raises(errors.FormatError, match=r"is a JSON array.*jq"):
        convert(text.encode(), name, skip_bad_lines=True)


@pytest.mark.parametrize(
    "text",
    ["[Chorus]\nla\n", "[1] See above\n", "[[Link]]\n", "{} is empty\n", "{a}\n", 'Try\n{"a": 1}\nor so\n'],
)
def test_prose_with_brackets_is_still_prose(convert, text):
    assert "".join(convert(text.encode())) == text
    assert (convert.report.jsonl_inputs, convert.report.text_inputs) == (0, 1)


@pytest.mark.parametrize("repeats", [1, CHUNK_BYTES // 4])
def test_read_corpus_gives_the_text_that_tokenize_reads(convert, tmp_path, repeats):
    clean = "caf\u00e9\n\n two\n".encode() * repeats
    marked = b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n")
    for content in clean, marked, gzip.compress(marked), clean[:-1], clean.replace(b"\n", b"\r"):
        assert convert(content, input_format="whole") == [clean.decode()]
        assert read_corpus(tmp_path / "input.txt") == clean


def test_read_corpus_passes_other_bytes_on_request_and_never_json(tmp_path):
    path = tmp_path / "text"
    path.write_bytes(b"one\r\ncaf\xe9\r\n")
    assert read_corpus(path, must_be_utf8=False) == b"one\ncaf\xe9\n"
    with pytest.raises(errors.FormatError, match=r"text, line 2: invalid UTF-8 \(0xE9\) at byte 4"):
        read_corpus(path)
    for content in jsonl("ab"), b'[{"text": "a"}]':
        path.write_bytes(content)
        with pytest.raises(errors.FormatError, match=r"is JSON.*rankwise tokenize"):
            read_corpus(path)
    path.write_bytes(b"")
    assert read_corpus(path) == b""
    with pytest.raises(errors.InvalidError, match="not a regular file"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "caf\xe9"}', r"invalid UTF-8 \(0xE9\) at byte 14"),
        (b'{"text": "a"', "bad JSON: expected ',' or '}' at byte 13"),
        (b'["a"]', "bad JSON: the line is an array"),
        (b'{"body": "a"}', 'the key "text" is missing; .* such as "body"'),
        (b'{"text": null}', 'the key "text" does not hold a string'),
        (b'{"text": ["a", 1]}', 'the key "text" does not hold a string, or a list of strings'),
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
        ([tmp_path / "a", tmp_path / "b"], tmp_path / "out", "cannot open .*/b: No such file"),
        ([tmp_path / "a"], f"{tmp_path}/", "has no file name"),
    ]:
        with pytest.raises(errors.Error, match=message):
            tokenize(bpe, inputs, prefix, progress=pytest.fail)
