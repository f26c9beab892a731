"""Each stage of a tokenizer.json beside tokenizers, on vocabularies that are made to show every difference."""

import itertools
import json
import random
import unicodedata

import pytest

import rankwise as rw
from rankwise import errors
from rankwise.text import Tokenizer
from rankwise.tokens import TokenFile

package = pytest.importorskip("tokenizers")
pre, normalizers, decoders = package.pre_tokenizers, package.normalizers, package.decoders
Added = package.AddedToken

CONTRACTION, LEAD = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
WHITE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
CAPITAL, SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA_3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{WHITE}"
O200K = (
    rf"{LEAD}{CAPITAL}*{SMALL}+{CONTRACTION}?|{LEAD}{CAPITAL}+{SMALL}*{CONTRACTION}?|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{WHITE}"
)
QWEN_2 = LLAMA_3.replace("{1,3}", "")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + WHITE,
]
ASCII_PARTS = [*"aaAZ17   \t\n\n\r./'\x01\0", "'s", "'LL", "'re", "123", "the"]
WIDE_PARTS = [
    *"\xa0\x85\u3000\u180e\u200b\u017f\xe9\u0301\u01c5\u02b0\u4e2d\u30fb\u3040\u3099\xbd\u0663\u2581\U0001f600"
]


def strings(parts, count=700, longest=14):
    draw = random.Random(3)
    sizes = [*(draw.randrange(longest) for _ in range(count)), 3000]
    return ["".join(draw.choices(parts, k=size)) for size in sizes]


def splits(*patterns, behavior="isolated", invert=False, use_regex=False):
    stages = [pre.Split(package.Regex(pattern), behavior, invert) for pattern in patterns]
    return pre.Sequence([*stages, pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)])


SPLITTERS = {
    "smollm2": pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
    "llama3": splits(LLAMA_3),
    "olmo2": splits(LLAMA_3, behavior="removed", invert=True),
    "qwen2": splits(QWEN_2),
    "qwen3.5": splits(QWEN_2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")),
    "v1": splits(LEAD + r"+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"),
    "tekken": splits(O200K.replace(CONTRACTION + "?", "").replace("{1,3}", "")),
    "o200k": splits(O200K),
    "deepseek": splits(*DEEPSEEK),
    # The rest need PCRE2.
    "two digits": splits(LLAMA_3.replace("{1,3}", "{1,2}")),
    "whole numbers": pre.Sequence([pre.Digits(False), pre.ByteLevel(add_prefix_space=False)]),
    "gaps": splits(r"\p{Han}+|[\x41-\u005A\d]{2}|\.$|([^\S\n]\x{301})", r"\s+?'|a.", use_regex=True),
    "dropped gaps": splits(r"\p{L}+|\P{L}\D", behavior="removed", invert=True),
    "none": splits(),
}


@pytest.fixture
def pairs(spellings):
    """Any two bytes of the parts merge, so that a misplaced boundary changes the ids."""

    def make(splitter=None, without="", **settings):
        used = [spellings[byte] for byte in sorted(set("".join(ASCII_PARTS + WIDE_PARTS).encode()))]
        merges = list(itertools.product([shown for shown in used if shown not in without], repeat=2))
        random.Random(1).shuffle(merges)
        tokens = [
            *(shown for shown in spellings.values() if shown not in without),
            *map("".join, merges),
            "the",
        ]
        peer = package.Tokenizer(package.models.BPE({t: i for i, t in enumerate(tokens)}, merges, **settings))
        peer.pre_tokenizer, peer.decoder = splitter or SPLITTERS["llama3"], decoders.ByteLevel()
        return peer

    return make


def characters(normalizer, splitter, decoder):
    """A SentencePiece BPE. Like Gemma's, it has a token that spans a space."""
    letters = [*"aAZ1the.'\t\xe9\u4e2d\u2581"]
    merges = [
        ("\u2581", "\u2581"),
        (".", "\u2581"),
        ("t", "h"),
        ("th", "e"),
        ("\u2581", "the"),
        ("\xe9", "\u2581"),
    ]
    merges += [*itertools.product("\u2581aA\xe9\u4e2d", "aZ.\u4e2d"), ("\u2581\u2581", "a")]
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256) if byte != 9]
    tokens = ["<unk>", "<s>", "</s>", *fallbacks, *letters, *map("".join, merges)]
    ids = {token: i for i, token in enumerate(tokens)}
    peer = package.Tokenizer(
        package.models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    peer.normalizer, peer.pre_tokenizer, peer.decoder = normalizer, splitter, decoder
    peer.add_special_tokens(["<s>", Added("</s>", normalized=True)])
    peer.add_tokens([Added("<u>", normalized=False)])
    peer.post_processor = package.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return peer


REPLACE = normalizers.Replace(" ", "\u2581")
UNDO = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
UNDO_PREFIX = decoders.Sequence([*UNDO, decoders.Strip(" ", 1, 0)])
SENTENCEPIECES = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("\u2581"), REPLACE]), None, UNDO_PREFIX),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), UNDO_PREFIX),
    "gemma": (REPLACE, pre.Split(" ", "merged_with_previous"), decoders.Sequence(UNDO)),
    "split": (None, pre.Metaspace(prepend_scheme="always", split=True), decoders.Metaspace()),
    "never": (
        None,
        pre.Metaspace(prepend_scheme="never", split=False),
        decoders.Metaspace(prepend_scheme="never"),
    ),
}


@pytest.fixture
def load(tmp_path):
    def save_and_load(peer, kind="HuggingFaceTokenizer"):
        peer.save(str(tmp_path / "tokenizer.json"))
        return Tokenizer(kind, tmp_path)

    return save_and_load


@pytest.fixture
def assert_follows(load, assert_same):
    def check(peer, texts, specials=(False,)):
        ours = load(peer)
        assert ours.vocab_size == peer.get_vocab_size()
        for special in specials:
            peer.encode_special_tokens = not special
            flags = {"allow_special": special, "add_special": special}
            assert_same(
                ours, lambda text, s=special: peer.encode(text, add_special_tokens=s).ids, texts, **flags
            )
        return ours

    return check


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_splitter(name, pairs, assert_follows, scripts):
    ours = assert_follows(
        pairs(SPLITTERS[name]), [scripts, *strings(ASCII_PARTS), *strings(ASCII_PARTS + WIDE_PARTS)]
    )
    if name != "dropped gaps":
        noise = random.Random(1).randbytes(5000)
        assert ours.decode_bytes(ours.encode(noise)) == noise


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SPLITTERS)
def test_a_splitter_at_length(name, pairs, assert_follows, texts):
    assert_follows(
        pairs(SPLITTERS[name]),
        [*texts, *strings(ASCII_PARTS, 20_000, 40), *strings(ASCII_PARTS + WIDE_PARTS, 20_000)],
    )


@pytest.mark.parametrize(
    "pattern",
    [r"\p{N}{1,3}+", r"a{2}?b", r"[\p{L}&&[^\p{Han}]]+", "[[:alpha:]]", r"\w+", r"\ba", "^a", r"\h", r"(?i)a",
     "(?i:ss)", r"(?i:\p{Lu})", r"\xC3\xA9", "a{,2}b", r"(a)\1", "a*", r"\p{Alnum}"],
)  # fmt: skip
def test_a_pattern_that_might_mean_something_else_is_refused(pattern, pairs, load):
    with pytest.raises(errors.UnsupportedError, match=r"the pattern .* is not supported.*rw\.tokenize"):
        load(pairs(splits(pattern)))


def test_a_pattern_that_takes_too_long_fails(pairs, load):
    with pytest.raises(errors.LimitError, match="pattern cannot split this text"):
        load(pairs(splits("(?:a+a+)+[bc]"))).encode("a" * 100)


@pytest.mark.parametrize(
    "settings",
    [{"ignore_merges": True}, {"without": "a\u0101"}, {"without": "a", "unk_token": "Z"},
     {"without": "a1", "unk_token": "Z", "fuse_unk": True}],
    ids=str,
)  # fmt: skip
def test_a_setting_of_the_model(settings, pairs, assert_follows):
    assert_follows(pairs(**settings), strings(ASCII_PARTS))


def test_nfc(pairs, assert_follows, assigned):
    (peer := pairs(SPLITTERS["none"])).normalizer = normalizers.NFC()
    restless = [
        c for c in assigned if unicodedata.category(c)[0] == "M" or unicodedata.decomposition(c)[:1].isalnum()
    ]
    probes = [f"a\u0301{c}\u0327 {unicodedata.normalize('NFD', c)}{c}" for c in restless]
    parts = "ae<\xe9\u0301\u0327\u0338\u0344\u212b\u1100\u1161\u11a7\u11a8\uac00\u0b47\u0b3e\u0f73\u1df6\U0001d160"
    groups = ["".join(probes[at : at + 100]) for at in range(0, len(probes), 100)]
    ours = assert_follows(peer, [*groups, *strings(parts), "\U0001d160" * 5000, "a" + "\u0301\u0327" * 3000])
    assert ours.decode_bytes(ours.encode(b"\xff\xcc\x81e\xcc\x81\xcc")) == b"\xff\xcc\x81\xc3\xa9\xcc"


@pytest.mark.parametrize("seed", range(8))
def test_added_tokens(seed, pairs, assert_follows):
    """Tokens that overlap and nest, with every setting drawn at random."""
    draw, peer = random.Random(seed), pairs(pre.ByteLevel(add_prefix_space=seed % 2 == 1))
    peer.normalizer = normalizers.NFC()
    contents = ["<m>", "<m", "m>a", "ab", "b", "e\u0301!", "\u4e2d\u4e2d", "a b", "  ", "   "]
    for content in contents:
        flags = {
            name: draw.random() < 0.3 for name in ("single_word", "lstrip", "rstrip", "normalized", "special")
        }
        flags["lstrip"] &= not content.isspace()  # tokenizers can panic on that.
        peer.add_tokens([Added(content, **flags)])
    assert_follows(peer, strings([*contents, *"  \u3000a_\xe9!\u24b6"], 300), specials=(False, True))


@pytest.mark.parametrize("name", ["llama2", "mistral", "gemma"])
def test_a_token_strips_no_space_that_has_become_a_sign(name, assert_follows):
    peer = characters(*SENTENCEPIECES[name])
    peer.add_tokens([Added("<m>", lstrip=True, rstrip=True, normalized=True)])
    assert_follows(peer, strings(["<m>", " <m>", *"  a\n\u2581"], 200))


def test_a_run_of_a_token_that_strips_both_sides_is_one_token(pairs, assert_follows):
    (peer := pairs()).add_tokens([Added("\n", lstrip=True, rstrip=True)])
    assert_follows(peer, strings("\n\n a", 100))


def test_added_tokens_take_the_next_ids_whatever_the_file_lists(pairs, tmp_path):
    root = json.loads(pairs().to_str())
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    root["added_tokens"] = [
        {"id": 9000 + 7 * i, "content": text, **flags} for i, text in enumerate(["<a>", "the", "<a>", "<b>"])
    ]
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    expected = package.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("<b>the<a>").ids
    assert Tokenizer.from_file(tmp_path).tokenize("<b>the<a>") == expected

    root["added_tokens"][2]["rstrip"] = True
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    with pytest.raises(errors.FormatError, match='"<a>" is listed twice'):
        Tokenizer.from_file(tmp_path)

    root["model"]["vocab"]["the"] += 1
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    with pytest.raises(errors.FormatError, match=r'"<a>" the id \d+, which another token has'):
        Tokenizer.from_file(tmp_path)


def test_a_normalized_token_decodes_with_its_signs(load):
    peer = characters(SENTENCEPIECES["llama2"][0], None, decoders.Metaspace())
    peer.add_tokens([Added("a Z", normalized=True)])
    ids = peer.encode("a Z a Z", add_special_tokens=False).ids
    assert load(peer).decode(ids) == peer.decode(ids)


@pytest.mark.parametrize("name", SENTENCEPIECES)
def test_sentencepiece(name, assert_follows, scripts):
    peer, parts = characters(*SENTENCEPIECES[name]), [*ASCII_PARTS, "<s>", "</s>", "<u>"]
    texts = [scripts, *strings(parts), *strings([*parts, *"\xe9\u4e2d\u2581\u2581\u0301\U0001f600"])]
    ours, draw = assert_follows(peer, texts, specials=(False, True)), random.Random(1)
    some_ids = [*range(255, ours.vocab_size), 1, 3, 0xC3 + 2, 0xA9 + 2, 0x20 + 2]
    for ids in *map(ours.tokenize, texts[:200]), *(draw.choices(some_ids, k=6) for _ in range(500)):
        for skip in False, True:
            assert ours.decode(ids, skip_special=skip) == peer.decode(ids, skip_special_tokens=skip), ids


def test_merges_that_are_strings_may_hold_tabs(tmp_path):
    root = json.loads(characters(*SENTENCEPIECES["gemma"]).to_str())
    root["model"]["vocab"]["\t\t"] = tabs = len(root["model"]["vocab"])
    root["model"]["merges"] = ["\t \t"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    assert Tokenizer.from_file(tmp_path).tokenize("\t\t") == [tabs]


def test_merges_that_never_happen_change_nothing(spellings, assert_follows):
    """As in a file that was converted from ranks, any two tokens that spell a third are a merge."""
    words = ["".join(word) for size in (2, 3, 4, 5) for word in itertools.product("abc", repeat=size)]
    ids = {token: i for i, token in enumerate([*spellings.values(), *words])}
    merges = [(word[:at], word[at:]) for word in words for at in range(1, len(word))]
    random.Random(1).shuffle(merges)
    peer = package.Tokenizer(package.models.BPE(ids, merges))
    peer.pre_tokenizer = SPLITTERS["llama3"]
    peer.add_special_tokens(["ab", "<abc>"])
    assert_follows(peer, strings("abc", longest=30), specials=(False, True))


def test_megatrons_names_for_sentencepiece(load, pairs):
    peer = characters(*SENTENCEPIECES["llama2"])
    for kind in "SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer":
        ids = load(peer, kind).encode("the end", append_eod=True).tolist()
        assert ids == [*peer.encode("the end", add_special_tokens=False).ids, 2]
    with pytest.raises(errors.FormatError, match="not SentencePiece's BPE"):
        load(pairs(), "Llama2Tokenizer")


@pytest.mark.parametrize("name", ["llama3", "two digits", *SENTENCEPIECES])
def test_a_whole_file_is_cut_only_where_no_id_changes(name, pairs, load, tmp_path):
    ours = load(characters(*SENTENCEPIECES[name]) if name in SENTENCEPIECES else pairs(SPLITTERS[name]))
    parts = [part for part in [*ASCII_PARTS, *WIDE_PARTS, "<u>", "<u>"] if part not in "\0\r"]
    text = "".join(random.Random(2).choices(parts, k=20_000)) * 120 + "\n"
    (tmp_path / "in.txt").write_text(text, "utf-8")
    rw.tokenize(ours, tmp_path / "in.txt", tmp_path / "out", input_format="whole")
    assert (TokenFile(tmp_path / "out").document(0) == ours.encode(text)).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [*(name for name in SPLITTERS if name != "gaps"), *SENTENCEPIECES])
def test_a_megabyte_of_one_character(name, pairs, assert_follows):
    """The pattern that is left out takes quadratic time in any engine that backtracks."""
    peer = characters(*SENTENCEPIECES[name]) if name in SENTENCEPIECES else pairs(SPLITTERS[name])
    assert_follows(
        peer, [character * (10**6 // len(character.encode())) + "x" for character in "aA1 \n'\u4e2d"]
    )
