"""The same ids as tiktoken, as Hugging Face's tokenizers, and as Megatron's rules written out in Python."""

import hashlib
import json
import re
import unicodedata

import numpy as np
import pytest

from rankwise.text import Tokenizer

GPT2_PATTERN = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""


def tiktoken_bpe(vocab, merges):
    tiktoken, load = pytest.importorskip("tiktoken"), pytest.importorskip("tiktoken.load")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", "")
        ranks = load.data_gym_to_mergeable_bpe_ranks(str(merges), str(vocab))
    return tiktoken.Encoding(
        "", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={}
    ).encode_ordinary


def hugging_face_bpe(vocab, merges):
    tokenizer = pytest.importorskip("tokenizers").ByteLevelBPETokenizer(str(vocab), str(merges))
    return lambda text: tokenizer.encode(text).ids


def hugging_face_wordpiece(vocab, lowercase):
    tokenizer = pytest.importorskip("tokenizers").BertWordPieceTokenizer(str(vocab), lowercase=lowercase)
    tokenizer._tokenizer.encode_special_tokens = True
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def megatron_wordpiece(vocab, lowercase):
    ids = {token: i for i, token in enumerate(vocab.read_text("utf-8").split("\n"))}
    longest, category = max(map(len, ids)), unicodedata.category
    ideograph = "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"  # noqa: E501

    def stands_alone(c):
        return category(c)[0] == "P" or (c.isascii() and not c.isalnum())

    def words(text):
        text = "".join(
            c for c in text if c in "\t\n\r" or (c != "\ufffd" and category(c) not in ("Cc", "Cf"))
        )
        for word in re.sub(ideograph, r" \g<0> ", text).split():
            if lowercase:
                word = "".join(c for c in unicodedata.normalize("NFD", word.lower()) if category(c) != "Mn")
            yield from "".join(f" {c} " if stands_alone(c) else c for c in word).split()

    def match(word):
        found = []
        while 0 < len(word) <= 200:
            mark = "##" if found else ""
            size = next((n for n in range(min(len(word), longest), 0, -1) if mark + word[:n] in ids), 0)
            if size == 0:
                break
            found.append(ids[mark + word[:size]])
            word = word[size:]
        return [ids["[UNK]"]] if word else found

    return lambda text: [token for word in words(text) for token in match(word)]


def load_wordpiece(reference, vocab, lowercase):
    if reference is hugging_face_wordpiece:
        return Tokenizer.wordpiece(vocab, lowercase=lowercase)
    return Tokenizer("BertWordPieceLowerCase" if lowercase else "BertWordPieceCase", vocab)


@pytest.mark.parametrize("size", ["small", "real"])
@pytest.mark.parametrize("reference", [tiktoken_bpe, hugging_face_bpe])
def test_bpe(request, size, reference, texts, assert_same):
    files = request.getfixturevalue(f"{size}_bpe_files")
    assert_same(Tokenizer.gpt2(*files), reference(*files), texts)


@pytest.mark.parametrize(("size", "lowercase"), [("small", False), ("small", True), ("real", True)])
@pytest.mark.parametrize("reference", [hugging_face_wordpiece, megatron_wordpiece])
def test_wordpiece(request, size, lowercase, reference, texts, assert_same):
    vocab = request.getfixturevalue(f"{size}_wordpiece_file")
    assert_same(load_wordpiece(reference, vocab, lowercase), reference(vocab, lowercase), texts)


def test_bpe_splits_around_every_character(tmp_path, small_bpe_files, assigned, assert_same):
    """A letter, a digit, a symbol and a tab each merge with any byte, so the ids show a character's class."""
    tiktoken = pytest.importorskip("tiktoken")
    single = Tokenizer.gpt2(*small_bpe_files)
    tokens = [single.id_to_token(i) for i in range(256)]
    shown = dict(zip(tokens, json.loads(small_bpe_files[0].read_text()), strict=False))
    pairs = [(bytes([first]), second) for first in b"a1!\t" for second in tokens]
    spellings = [*shown.values(), *(shown[first] + shown[second] for first, second in pairs)]
    (tmp_path / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(spellings)}))
    (tmp_path / "merges.txt").write_text("".join(f"{shown[a]} {shown[b]}\n" for a, b in pairs), "utf-8")
    ranks = {token: i for i, token in enumerate([*tokens, *map(b"".join, pairs)])}
    theirs = tiktoken.Encoding("", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={})
    probes = in_groups(f"a{c}1{c}!{c}\t{c}" for c in assigned)
    assert_same(
        Tokenizer.gpt2(tmp_path / "vocab.json", tmp_path / "merges.txt"), theirs.encode_ordinary, probes
    )


def in_groups(probes):
    probes = list(probes)
    return [" ".join(probes[at : at + 500]) for at in range(0, len(probes), 500)]


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("reference", [hugging_face_wordpiece, megatron_wordpiece])
def test_wordpiece_treats_every_character_alike(tmp_path, reference, lowercase, assigned, assert_same):
    """With each character in the vocabulary, the ids show what it became, and whether it ended the word."""
    if reference is megatron_wordpiece:  # It is slow, and blocks of ideographs end at multiples of 16.
        assigned = [c for c in assigned if ord(c) % 16 in (0, 15) or "UNIFIED" not in unicodedata.name(c, "")]
    letters = [c for c in assigned if not c.isspace() and c != "\0"]  # A vocabulary may hold no NUL.
    vocab = tmp_path / "vocab.txt"
    vocab.write_text("\n".join(["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{c}" for c in letters)]), "utf-8")
    # Marks are sorted around two that are kept, and a capital sigma's form depends on its neighbours.
    plain = {c for c in assigned if unicodedata.category(c) in ("Lo", "So") and c.lower() == c}
    probes = [f"a{c}" for c in assigned]
    probes += [f"a\U0001d16d{c}\U0001d165 a\u03a3{c} a\u03a3{c}a" for c in assigned if c not in plain]
    assert_same(load_wordpiece(reference, vocab, lowercase), reference(vocab, lowercase), in_groups(probes))


def digest(ids):
    return len(ids), hashlib.sha256(np.asarray(ids, "<u2")).hexdigest()


def test_bpe_on_the_bible(real_bpe_files, bible):
    tokenizer = Tokenizer.gpt2(*real_bpe_files)
    ids = tokenizer.encode(bible)
    assert digest(ids) == (1169600, "8caf13b0b840a69494bd4f677ae80b6f9fa6bfdd7c1f5c64e42bb771be8d9a67")
    assert tokenizer.decode(ids) == bible
    assert tokenizer.tokenize("Hello world") == [15496, 995]
    assert (tokenizer.eod, tokenizer.vocab_size, tokenizer.padded_vocab_size()) == (50256, 50257, 50304)


@pytest.mark.parametrize("name", ["HuggingFaceWordPieceLowerCase", "BertWordPieceLowerCase"])
def test_wordpiece_on_the_bible(real_wordpiece_file, bible, name):
    ids = Tokenizer(name, real_wordpiece_file).encode(bible)
    assert digest(ids) == (1150620, "ce50988c34fada3ba184cdc50addfd248e3f960d9ebaee777a83ae3feb241d9c")


def test_the_caches_forget_without_harm(small_bpe_files):
    """More distinct pieces than either cache holds, short and long, and then the same again."""
    draw = np.random.default_rng(3)
    text = draw.choice(np.frombuffer(b"  theainrs", np.uint8), 3_000_000).tobytes().decode()
    tokenizer, expected = Tokenizer.gpt2(*small_bpe_files), tiktoken_bpe(*small_bpe_files)(text)
    for _ in range(2):
        assert np.array_equal(tokenizer.encode(text), expected)
