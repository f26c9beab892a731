"""Files of ranks beside tiktoken, on a small vocabulary whose ranks follow no order of training."""

import base64
import itertools
import json
import pickle
import random

import pytest

from rankwise import errors
from rankwise.text import Tokenizer

tiktoken = pytest.importorskip("tiktoken")

ALPHABET = "ab1 \n'S"
LONGER = [
    "".join(letters).encode() for size in (2, 3, 4) for letters in itertools.product(ALPHABET, repeat=size)
]
TOKENS = [
    *(bytes([byte]) for byte in range(256)),
    *random.Random(1).sample(LONGER[:392] + LONGER[392::5], 600),
]
ENCODED = [base64.b64encode(token).decode() for token in TOKENS]
LINES = "".join(f"{token} {rank}\n" for rank, token in enumerate(ENCODED))
ENTRIES = [{"rank": rank, "token_bytes": token, "token_str": "\0"} for rank, token in enumerate(ENCODED)]
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]"
    r"|\s+(?!\S)|\s"
)
MEGATRON_V1 = r"[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
TEXTS = ["".join(random.Random(seed).choices(ALPHABET + "ab\u3000", k=seed % 40)) for seed in range(1000)]


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "ranks").write_text(
            content if isinstance(content, str) else json.dumps(content), newline=""
        )
        return tmp_path / "ranks"

    return write


def reference(pattern, first_id=0, count=None):
    ranks = dict(zip(TOKENS[:count], itertools.count(first_id)))
    return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}).encode_ordinary


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("cl100k", CL100K),
        (None, CL100K),
        ("v1", MEGATRON_V1),
        (None, r"[\s\S]+"),
        (None, r"\d{1,2}+|\p{L}+|\s+$|\s"),
    ],
)
def test_lines(name, pattern, file, assert_same):
    ours = pickle.loads(
        pickle.dumps(Tokenizer.tiktoken(file(LINES), name or pattern, ["<x>", "<|endoftext|>"]))
    )
    assert_same(ours, reference(pattern), [*TEXTS, "ab" * 300])
    assert ours.encode("<x>", allow_special=True, append_eod=True).tolist() == [856, 857]


def test_harmless_changes_to_lines(file):
    expected = Tokenizer.tiktoken(file(LINES), "gpt2").tokenize("".join(TEXTS))
    backward = "".join(reversed(LINES.splitlines(True)))
    for content in (
        "\ufeff" + LINES,
        LINES.replace("\n", " \r\n\r\n"),
        LINES.replace(" ", "\t").strip(),
        backward,
    ):
        assert Tokenizer.tiktoken(file(content), "gpt2").tokenize("".join(TEXTS)) == expected


def test_megatrons_list(file, assert_same):
    options = {"tokenizer_type": "TikTokenizer", "vocab_file": file(ENTRIES), "tiktoken_pattern": "v1"}
    ours = Tokenizer.from_options(options, vocab_size=1700)
    assert_same(ours, reference(MEGATRON_V1, 1000, 700), TEXTS)
    assert (ours.vocab_size, ours.unk, ours.bos, ours.eod, ours.mask, ours.pad, ours.cls, ours.sep) == (
        1700,
        *range(7),
    )
    assert ours.encode("<SPECIAL_7><SPECIAL_999>", allow_special=True, add_special=True).tolist() == [7, 999]
    ours = Tokenizer.from_options(
        options, vocab_size=859, tiktoken_num_special_tokens=3, tiktoken_special_tokens=["</s>", "<a>"]
    )
    assert (ours.eod, ours.decode([1, 2, 3 + 97])) == (0, "<a><SPECIAL_2>a")


def test_a_tekken_file_that_lists_its_special_tokens(file, assert_same):
    config = {"pattern": MEGATRON_V1, "default_vocab_size": 804, "default_num_special_tokens": 4}
    listed = [{"rank": rank, "token_str": text} for rank, text in enumerate(["[X]", "</s>", "<s>"])]
    ours = Tokenizer.tiktoken(file({"config": config, "vocab": ENTRIES, "special_tokens": listed}))
    assert_same(ours, reference(MEGATRON_V1, 4, 800), TEXTS)
    assert ours.encode("<SPECIAL_3>", allow_special=True, add_special=True, append_eod=True).tolist() == [
        2,
        3,
        1,
    ]


BAD = {
    "does not say how text is split": (LINES, {"tiktoken_pattern": None}),
    'the pattern "lama3" is unknown': (LINES, {"tiktoken_pattern": "lama3"}),
    'could read differently at "&&': (LINES, {"tiktoken_pattern": r"[\p{L}&&[^a]]"}),
    "missing closing parenthesis": (LINES, {"tiktoken_pattern": "(a|b"}),
    '"<a>" is given twice': (LINES, {"tiktoken_special_tokens": ["<a>", "<a>"]}),
    "is empty or has a space": (LINES, {"tiktoken_special_tokens": ["a b"]}),
    "is empty$": ("", {}),
    "byte 0x01 has no rank": ("AA== 0", {}),
    'line 857: "YWJj" is not a token in base64, a space and its rank': (LINES + "YWJj", {}),
    'line 857: "Y!Jj" is not a token in base64': (LINES + "Y!Jj 856", {}),
    '"YQ==" has two ranks': (LINES + "YQ== 856", {}),
    "id 85 is given to two tokens": (LINES + "YWJj 85", {}),
    "outside 0 to 1999999": (LINES + "YWJj 2000000", {}),
    "856 ranks, too few for a vocabulary of 131072": (ENTRIES, {}),
    "entry 0 lacks": (ENTRIES[1:], {"vocab_size": 1500}),
    "1000 special tokens in a vocabulary of 900": (ENTRIES, {"vocab_size": 900}),
    "7 special tokens are more than the 3": (ENTRIES, {"vocab_size": 500, "tiktoken_num_special_tokens": 3}),
    "not a tekken.json": ({"model": {}}, {}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_or_option_is_named(message, file):
    content, options = BAD[message]
    with pytest.raises(errors.Error, match=message):
        Tokenizer("TikTokenizer", file(content), **{"tiktoken_pattern": "v2"} | options)


def test_other_types_refuse_a_pattern(small_bpe_files):
    with pytest.raises(errors.InvalidError, match="only TikTokenizer takes a pattern"):
        Tokenizer("GPT2BPETokenizer", *small_bpe_files, tiktoken_pattern="v2")
