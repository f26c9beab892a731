"""The ways around the C library: other libraries' tokenizers, Parquet, iterables, and the writer of ids."""

import gzip
import json
import sys
import types

import numpy as np
import pytest

from rankwise import errors
from rankwise.text import Tokenizer
from rankwise.tokens import TokenFile, TokenWriter, tokenize

NULL = Tokenizer.null(1000)


@pytest.fixture
def documents(tmp_path, formats):
    def documents(tokenizer, inputs, **options):
        documents.report = tokenize(tokenizer, inputs, tmp_path / "out", **options)
        return formats.read_megatron(tmp_path / "out")[1]

    return documents


@pytest.fixture(scope="module")
def texts(scripts):
    return [line for line in scripts.split("\n") if any(map(str.isalnum, line))]


def download(model, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(model, name)
    except OSError as error:
        pytest.skip(f"{name} of {model} cannot be downloaded: {error}")


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def write_parquet(path, **columns):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table(columns), path, row_group_size=300, write_page_checksum=True)
    return path


def stored(prefix):
    return prefix.with_suffix(".bin").read_bytes(), prefix.with_suffix(".idx").read_bytes()


@pytest.mark.parametrize("flags", ["", "append_eod", "add_special", "add_special allow_special append_eod"])
@pytest.mark.parametrize("model", ["bpe", "wordpiece"])
def test_every_way_in_gives_the_same_files(request, tmp_path, texts, model, flags):
    tokenizer, options = request.getfixturevalue(model), dict.fromkeys(flags.split(), True)
    if tokenizer.eod is None:
        options.pop("append_eod", None)
    rows = [[text] for text in [*texts, "", " ", "a<|endoftext|>[SEP]"]] + [texts[:3], ["", "a", ""], []]
    expected = tokenize(tokenizer, write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "expected", **options)
    for inputs, more in [
        (write_parquet(tmp_path / "a.parquet", text=rows), {}),
        ((row[0] if len(row) == 1 else row for row in rows), {"input_format": "texts"}),
        (({"body": row} for row in rows), {"json_key": "body"}),
        (tmp_path / "a.jsonl", {"vocab_size": tokenizer.vocab_size}),
    ]:
        assert tokenize(tokenizer, inputs, tmp_path / "out", **options, **more)[:3] == expected[:3]
        assert stored(tmp_path / "out") == stored(tmp_path / "expected")


@pytest.mark.parametrize("model", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_both_flags_give_the_files_of_megatrons_script(tmp_path, formats, texts, model):
    """preprocess_data.py calls a transformers tokenizer on each sentence, and keeps those that have ids."""
    path, transformers = download(model, "tokenizer.json"), pytest.importorskip("transformers")
    eos = "<|endoftext|>" if "gpt2" in model else "</s>"
    peer = transformers.PreTrainedTokenizerFast(tokenizer_file=path, eos_token=eos)
    rows, expected = [*texts, "", f"one{eos} two", ["One.", "", " Two."], []], []
    for row in rows:
        expected.append(
            [ids for text in ([row] if isinstance(row, str) else row) if (ids := peer(text).input_ids)]
        )
        if expected[-1]:
            expected[-1][-1].append(peer.eos_token_id)
    formats.write_megatron(tmp_path / "expected", expected)
    corpus = write_jsonl(tmp_path / "a.jsonl", rows)
    for tokenizer in Tokenizer.from_file(path), peer:
        tokenize(tokenizer, corpus, tmp_path / "out", add_special=True, allow_special=True, append_eod=True)
        assert stored(tmp_path / "out") == stored(tmp_path / "expected")


def test_a_unigram_tokenizer_of_any_library(documents, texts):
    tokenizers, transformers, sentencepiece = map(
        pytest.importorskip, ["tokenizers", "transformers", "sentencepiece"]
    )
    path = download("google-t5/t5-small", "tokenizer.json")
    raw = tokenizers.Tokenizer.from_file(path)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_file=path, eos_token="</s>")
    original = sentencepiece.SentencePieceProcessor(download("google-t5/t5-small", "spiece.model"))
    spelled = "Strike <s>this</s> out, and <pad> <extra_id_0> it."
    texts = [text for text in texts if "<" not in text]
    framed = [result.ids for result in raw.encode_batch([*texts, spelled])]
    unframed = [*framed[:-1], [*original.encode(spelled), 1]]
    options = {"input_format": "texts", "append_eod": True}

    raw.enable_truncation(3)
    raw.enable_padding(length=999)
    assert documents(raw, [*texts, spelled], eod=1, **options) == unframed
    assert (raw.truncation["max_length"], raw.encode_special_tokens) == (3, False)
    with pytest.raises(errors.InvalidError, match="names no end-of-document token; give its id as eod"):
        documents(raw, texts, **options)
    assert documents(wrapped, [*texts, spelled], **options) == unframed
    assert (
        documents(wrapped, [*texts, spelled], input_format="texts", add_special=True, allow_special=True)
        == framed
    )
    assert documents(original, texts, **options) == [[*ids, 1] for ids in original.encode(texts)]
    with pytest.raises(errors.InvalidError, match="does not say how to follow add_special"):
        documents(original, texts, add_special=True, **options)


def test_a_transformers_tokenizer_that_is_written_in_python(documents):
    bytewise = pytest.importorskip("transformers").ByT5Tokenizer()
    spelled = [byte + 3 for byte in b"a</s>"]
    assert documents(bytewise, [{"text": "a</s>"}], append_eod=True) == [[*spelled, 1]]
    assert documents(bytewise, [{"text": "</s>a"}], allow_special=True, add_special=True) == [
        [1, spelled[0], 1]
    ]


def test_a_tiktoken_encoding(documents, tmp_path):
    ranks, special = {bytes([byte]): byte for byte in range(256)}, {"<|endoftext|>": 70000}
    encoding = pytest.importorskip("tiktoken").Encoding(
        "bytes", pat_str="(?s).", mergeable_ranks=ranks, special_tokens=special
    )
    rows = [{"text": "a<|endoftext|>"}]
    assert documents(encoding, rows, append_eod=True) == [[*b"a<|endoftext|>", 70000]]
    assert documents(encoding, rows, allow_special=True) == [[97, 70000]]


def test_any_function_or_object_reads_what_the_command_reads(documents, tmp_path):
    def encode(text):
        return list(text.encode())

    (folder := tmp_path / "in").mkdir()
    (folder / "a.txt.gz").write_bytes(gzip.compress(b"\xef\xbb\xbfa\r\n\n\xff\nb"))
    (folder / "b.txt").write_text("c")
    options = {"vocab_size": 256, "skip_bad_lines": True}
    assert documents(encode, folder, **options) == [[*b"a\n"], [*b"b\n"], [*b"c\n"]]
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert documents.report == (6, 3, 1, size, size, 0, 2)
    assert documents(encode, folder, input_format="whole", **options) == [[*b"a\n\nb\n"], [*b"c\n"]]
    like_megatron = types.SimpleNamespace(tokenize=encode, vocab_size=256, eod=0)
    assert documents(like_megatron, folder / "b.txt", append_eod=True) == [[*b"c", 0]]


def test_a_folder_of_parquet_and_json_lines_keeps_its_order(documents, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_parquet(folder / "0.parquet", id=range(900), text=list(map(str, range(900))))
    write_jsonl(folder / "1.jsonl", ["901"])
    write_parquet(folder / "2.parquet", text=[None, "902"])
    with pytest.raises(errors.FormatError, match=r"2.parquet, row 0: it holds NoneType"):
        documents(NULL, folder)
    assert documents(NULL, folder, skip_bad_lines=True) == [[number] for number in [*range(900), 901, 902]]
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert documents.report == (902, 902, 1, size, size, 1, 0)


def test_a_bad_parquet_file_is_named(documents, tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "a", text=list(map(str, range(900))))
    with pytest.raises(errors.FormatError, match=r"has no column 'body'; json_key chooses one of \['text'\]"):
        documents(NULL, path, json_key="body")
    whole = path.read_bytes()
    for damaged in whole[:-1], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]:
        path.write_bytes(damaged)
        with pytest.raises(errors.FormatError, match=f"cannot read the Parquet file {path}"):
            documents(NULL, path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(errors.UnsupportedError, match=r"rankwise\[parquet\]"):
        documents(NULL, path)
    assert list(tmp_path.iterdir()) == [path]


def test_an_endless_iterable_is_streamed_and_can_be_abandoned(documents, tmp_path):
    def stop_once_written(report):
        if report.tokens > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        documents(NULL, iter(lambda: "1 2", None), input_format="texts", progress=stop_once_written)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tokenizer", "inputs", "options", "message"),
    [
        (NULL, iter(lambda: "Some text.", None), {}, 'No such file.*pass input_format="texts"'),
        (NULL, ["Some text. " * 999], {}, 'pass input_format="texts"'),
        (NULL, {"train": []}, {}, "a whole dict; give one of its columns or values"),
        (NULL, "corpus.txt", {"input_format": "texts"}, "for a path, leave it out"),
        (NULL, [{"body": "1"}], {}, r"row 0: the key 'text' is missing; .*\['body'\]"),
        (NULL, ["1", "\ud83d"], {"input_format": "texts"}, "row 1: it is not valid Unicode"),
        (NULL, ["1 2"], {"input_format": "texts", "max_line_bytes": 2}, "longer than the limit of 2 bytes"),
        (NULL, [], {"input_format": "texts"}, "no ids .* nothing is written"),
        (NULL, [{"text": "1"}], {"eod": 5}, "pass append_eod=True too"),
        (lambda text: [1], [{"text": "1"}], {}, "give vocab_size"),
        (
            lambda text: [9] * len(text),
            [{"text": "1"}],
            {"vocab_size": 9},
            "id 9, .* outside the vocabulary of 9",
        ),
        ("gpt2", [{"text": "1"}], {}, "the first argument is a tokenizer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_leaves_nothing(documents, tmp_path, tokenizer, inputs, options, message):
    with pytest.raises((errors.Error, TypeError), match=message):
        documents(tokenizer, inputs, **options)
    assert not any(tmp_path.iterdir())


def test_the_writer_takes_ids_of_any_integer_type(tmp_path, formats):
    with TokenWriter(tmp_path / "out", 70000) as writer:
        writer.add([1, 69999])
        writer.add(np.arange(9, dtype=">u2")[::4], [], range(2))
        writer.add([])
        for bad, message in [
            ([70000], "outside"),
            ([2**32], "id 4294967296"),
            ([1.5], "integers"),
            (3, "shape"),
        ]:
            with pytest.raises((errors.InvalidError, TypeError), match=message):
                writer.add([5], bad)
        assert not (tmp_path / "out.bin").exists()
    formats.write_megatron(tmp_path / "expected", [[[1, 69999]], [[0, 4, 8], [0, 1]], []], code=4)
    assert stored(tmp_path / "out") == stored(tmp_path / "expected")
    with pytest.raises(errors.StateError, match="has finished"):
        writer.add([1])


def test_an_exception_leaves_the_older_file(tmp_path):
    writer = TokenWriter(tmp_path / "out", 10, output_format="llmc")
    writer.add([1, 2])
    writer.finish()
    with pytest.raises(ZeroDivisionError), TokenWriter(tmp_path / "out", 10) as writer:
        writer.add([3])
        writer.add([1 // 0])
    assert [path.name for path in tmp_path.iterdir()] == ["out.bin"]
    assert TokenFile(tmp_path / "out").read().tolist() == [1, 2]
