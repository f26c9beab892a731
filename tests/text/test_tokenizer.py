"""The Tokenizer class: special tokens, batches, pickles, and where the two WordPieces differ."""

import argparse
import concurrent.futures
import copy
import multiprocessing
import pickle
import random
import shutil

import numpy as np
import pytest

from rankwise import errors
from rankwise.text import Tokenizer, padded_vocab_size


def spell(tokenizer, text, **flags):
    return [tokenizer.id_to_token(i).decode() for i in tokenizer.encode(text, **flags)]


def test_bpe_round_trips_any_bytes(bpe, scripts):
    draw = random.Random(1)
    for data in b"", bytes(range(256)), draw.randbytes(100_000), scripts.encode()[::-1], b"\xf0\x9f" * 3000:
        assert bpe.decode_bytes(bpe.encode(data)) == data
    assert bpe.decode(bpe.encode(scripts)) == scripts
    assert np.array_equal(bpe.encode(memoryview(scripts.encode())), bpe.encode(scripts))


def test_a_long_str_that_is_mostly_ascii(bpe, scripts):
    text = "def f():\n        return 1\n" * 2000 + scripts
    assert bpe.decode_bytes(bpe.encode(text)) == text.encode()
    with pytest.raises(UnicodeEncodeError, match=f"position {len(text)}"):
        bpe.encode(text + "\ud800")


def test_decoding_half_a_character(bpe):
    half = bpe.encode(b"a\xf0\x9f")
    assert bpe.decode(half) == "a\ufffd"
    with pytest.raises(UnicodeDecodeError):
        bpe.decode(half, errors="strict")


def test_ids_in_the_padding_decode_to_nothing(bpe):
    assert bpe.decode([3, bpe.vocab_size, bpe.padded_vocab_size(128, 64) - 1, 4]) == bpe.decode([3, 4])


def test_special_tokens_stay_text_unless_asked_for(bpe, wordpiece):
    text = "a<|endoftext|>b"
    a, b = bpe.token_to_id("a"), bpe.token_to_id(b"b")
    assert bpe.eod == 556
    assert bpe.eod not in bpe.encode(text)
    assert bpe.encode(text, allow_special=True, append_eod=True).tolist() == [a, 556, b, 556]
    assert bpe.decode([a, 556, b]) == text
    assert bpe.decode([a, 556, b], skip_special=True) == "ab"
    assert wordpiece.mask not in wordpiece.encode("a [MASK]")
    assert spell(wordpiece, "a[MASK]", allow_special=True, add_special=True) == [
        "[CLS]",
        "a",
        "[MASK]",
        "[SEP]",
    ]


def test_wordpiece_decodes_to_words(wordpiece):
    assert spell(wordpiece, "Unaffable, quite") == ["un", "##aff", "##able", ",", "[UNK]"]
    assert wordpiece.detokenize(wordpiece.tokenize("Unaffable, running")) == "unaffable , running"


def test_megatrons_wordpiece_appends_its_tokens(small_wordpiece_file, wordpiece):
    size = len(small_wordpiece_file.read_text("utf-8").splitlines())
    megatron = Tokenizer("BertWordPieceCase", small_wordpiece_file, vocab_extra_ids=2)
    assert (wordpiece.vocab_size, wordpiece.bos, wordpiece.eod, wordpiece.extra_ids) == (size, None, None, [])
    assert (megatron.pad, megatron.unk, megatron.cls, megatron.sep, megatron.mask) == (0, 1, 2, 3, 4)
    assert (megatron.bos, megatron.eos, *megatron.extra_ids, megatron.vocab_size) == tuple(
        range(size, size + 5)
    )
    assert megatron.encode("<extra_id_1>", allow_special=True).tolist() == [size + 3]
    with pytest.raises(errors.InvalidError, match="no end-of-document token"):
        megatron.encode("a", append_eod=True)


def test_where_the_wordpieces_differ(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\na\n##a\n##\u03c2\n##\u03c3\n", "utf-8")
    megatron = Tokenizer("BertWordPieceLowerCase", tmp_path / "vocab.txt")
    hugging_face = Tokenizer.wordpiece(tmp_path / "vocab.txt")
    for tokenizer, limit in (megatron, 200), (hugging_face, 100):
        assert len(tokenizer.encode("a" * limit)) == limit
        assert spell(tokenizer, "a" * (limit + 1)) == ["[UNK]"]
    assert (spell(megatron, "a\ue000"), spell(hugging_face, "a\ue000")) == (["[UNK]"], ["a"])
    assert (spell(megatron, "A\u03a3")[1], spell(hugging_face, "A\u03a3")[1]) == ("##\u03c2", "##\u03c3")


def test_the_null_tokenizer():
    null = Tokenizer.null(100)
    assert null.encode(" 5  0\n98 ", append_eod=True).tolist() == [5, 0, 98, 99]
    assert (null.decode([5, 0, 99]), null.decode([5, 99], skip_special=True)) == ("5 0 99", "5")
    for bad in "100", "-1", "1.5", "9" * 30:
        with pytest.raises(errors.InvalidError, match=f'"{bad}" is not an id.* 0 to 99'):
            null.encode(f"1 {bad}")
    with pytest.raises(errors.InvalidError, match="size of 1 or more"):
        Tokenizer("NullTokenizer")


def test_padding(bpe):
    assert [padded_vocab_size(size) for size in (1, 128, 129, 50257)] == [128, 128, 256, 50304]
    assert (padded_vocab_size(50257, 128, 8), bpe.padded_vocab_size(10, 3)) == (51200, 570)
    with pytest.raises(errors.InvalidError, match="1 or more"):
        padded_vocab_size(5, 0)
    with pytest.raises(errors.LimitError):
        padded_vocab_size(2**63 - 1)


@pytest.mark.parametrize("threads", [1, 3, None])
def test_a_batch_is_its_texts_one_by_one(bpe, scripts, threads):
    texts = ["", *scripts.splitlines(), scripts * 9, b"\xff"] * 10
    batch = bpe.encode_batch(iter(texts), threads=threads, append_eod=True)
    assert [ids.tolist() for ids in batch] == [[*bpe.tokenize(text), bpe.eod] for text in texts]
    assert bpe.encode_batch([]) == []


def test_a_batch_names_its_first_bad_text():
    with pytest.raises(errors.InvalidError, match='text 1 of the batch: "x"'):
        Tokenizer.null(9).encode_batch(["1 " * 50_000, "x", "y"], threads=3)


def test_threads_and_forks_share_a_tokenizer(bpe, scripts):
    texts = [scripts[at:] * 20 for at in range(16)]
    expected = [bpe.tokenize(text) for text in texts]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bpe.tokenize, texts)) == expected
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(bpe.tokenize, texts) == expected


def test_a_pickle_needs_no_files(tmp_path, small_bpe_files, wordpiece, scripts):
    files = [shutil.copy(path, tmp_path) for path in small_bpe_files]
    bpe = Tokenizer.gpt2(*files, vocab_extra_ids=3)
    shutil.rmtree(tmp_path)
    for tokenizer, text in (bpe, scripts), (wordpiece, scripts), (Tokenizer.null(7), "6 1"):
        loaded = pickle.loads(pickle.dumps(tokenizer))
        assert (repr(loaded), loaded.extra_ids) == (repr(tokenizer), tokenizer.extra_ids)
        assert loaded.tokenize(text) == tokenizer.tokenize(text)
        assert copy.deepcopy(tokenizer) is tokenizer


def test_from_a_runs_options(small_bpe_files, small_wordpiece_file):
    vocab, merges = small_bpe_files
    options = argparse.Namespace(vocab_file=vocab, merge_file=merges, tokenizer_type=None, seed=3)
    assert repr(Tokenizer.from_options(options)) == "<Tokenizer GPT2BPETokenizer, 557 ids>"
    assert Tokenizer.from_options(options, vocab_extra_ids=2).extra_ids == [557, 558]
    assert Tokenizer.from_options({"tokenizer-type": "NullTokenizer", "vocab_size": 9}).eod == 8
    assert Tokenizer.from_options(argparse.Namespace(vocab_size=9)) is None
    with pytest.raises(errors.InvalidError, match="give --tokenizer-type"):
        Tokenizer.from_options(vocab_file=small_wordpiece_file)
    with pytest.raises(TypeError, match="vocab is not one of"):
        Tokenizer.from_options(vocab=vocab)


def test_bad_arguments(bpe):
    for ids, message in (
        ([3, 557 + 8192], "id 8749, at index 1"),
        ([-100], "id -100"),
        ([2**32], "id 4294967296"),
    ):
        with pytest.raises(errors.InvalidError, match=message):
            bpe.decode(ids)
    with pytest.raises(errors.InvalidError, match="one row at a time"):
        bpe.decode([[1], [2]])
    for call, argument in (bpe.decode, [1.5]), (bpe.encode, ["a"]), (bpe.encode_batch, "abc"):
        with pytest.raises(TypeError):
            call(argument)
    with pytest.raises(UnicodeEncodeError):
        bpe.encode("\ud800")
    assert (bpe.decode([]), bpe.id_to_token(557), bpe.token_to_id("no such token")) == ("", None, None)


def test_a_piece_may_reach_the_limit_and_no_further(bpe, wordpiece):
    limit = 2**24
    assert len(bpe.encode(b"\x01" * limit)) == limit
    for character in "\x01", " ":
        with pytest.raises(errors.LimitError, match=f"limit of {limit} bytes"):
            bpe.encode(character * (limit + 1))
    assert spell(wordpiece, "a" * 10**6 + " " * 10**6 + "a") == ["[UNK]", "a"]
