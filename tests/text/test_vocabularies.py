"""Vocabulary files as users have them, and tokenizer.json beside the library that defines it."""

import gzip
import json
import pickle
import random

import pytest

from rankwise import errors
from rankwise.text import Tokenizer

HARMLESS = {
    "mark": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "no final newline": lambda data: data.rstrip(b"\n"),
    "blank lines at the end": lambda data: data + b"\n\r\n",
    "trailing blanks": lambda data: data.replace(b"\n", b" \t\n"),
}


def changed(path, change, folder):
    (folder / path.name).write_bytes(change(path.read_bytes()))
    return folder / path.name


def assert_alike(one, other, text):
    assert (one.vocab_size, one.tokenize(text)) == (other.vocab_size, other.tokenize(text))


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_harmless_changes(change, tmp_path, small_bpe_files, small_wordpiece_file, bpe, wordpiece, scripts):
    assert_alike(Tokenizer.gpt2(*(changed(path, change, tmp_path) for path in small_bpe_files)), bpe, scripts)
    assert_alike(Tokenizer.wordpiece(changed(small_wordpiece_file, change, tmp_path)), wordpiece, scripts)


def test_merges_need_no_header_and_may_have_blank_lines(tmp_path, small_bpe_files, bpe, scripts, caplog):
    vocab, merges = small_bpe_files
    for change in lambda data: data.partition(b"\n")[2], lambda data: b"\n" + data.replace(b"\n", b"\n\n"):
        assert_alike(Tokenizer.gpt2(vocab, changed(merges, change, tmp_path)), bpe, scripts)
    assert not caplog.text


@pytest.mark.parametrize("lost", [1, 2, 200])
@pytest.mark.parametrize("size", ["small", "real"])
def test_merges_cut_short_are_refused(request, tmp_path, size, lost):
    vocab, merges = request.getfixturevalue(f"{size}_bpe_files")
    short = changed(merges, lambda data: b"".join(data.splitlines(True)[:-lost]), tmp_path)
    with pytest.raises(errors.FormatError, match=f"{merges.name} is cut short"):
        Tokenizer.gpt2(vocab, short)


def test_a_blank_line_inside_vocab_txt_takes_an_id(tmp_path, caplog):
    (tmp_path / "vocab.txt").write_text("[UNK]\n\na\n")
    assert Tokenizer.wordpiece(tmp_path / "vocab.txt").tokenize("a") == [2]
    assert "line 2 is blank" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[UNK]\na\n".encode("utf-16"), "is UTF-16"),
        ("[UNK]\na\n".encode("utf-16-be"), r"line 1: invalid UTF-8 \(0x00\)"),
        (gzip.compress(b"[UNK]\n", mtime=0), "compressed with gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n\x0e\n\x05<unk>\x15\0\0\0\0", "SentencePiece"),
        (b"[UNK]\na\ncaf\xe9\n", r"line 3: invalid UTF-8 \(0xE9\)"),
        (b"", r"no line \[UNK\]"),
        (b'{"a": 0}', "vocab.json as a GPT2BPETokenizer"),
    ],
)
def test_a_bad_vocab_txt_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "vocab.txt").write_bytes(content)
    with pytest.raises(errors.FormatError, match=f"vocab.txt.*{message}"):
        Tokenizer.wordpiece(tmp_path / "vocab.txt")


@pytest.mark.parametrize(
    ("vocab", "merges", "message"),
    [
        ('{"a": 0,\n"b"', "a a", "vocab.json, line 2: not the JSON"),
        ('["a"]', "a a", "JSON array"),
        ("[" * 5000, "a a", "depth"),
        ("{}", "a a", "vocabulary is empty"),
        ('{"a": 0, "b": 0}', "a b", "id 0 is given to two tokens"),
        ('{"a": "0"}', "a a", 'token "a": its id is not a whole number'),
        ('{"a": -1}', "a a", "id -1 is outside"),
        ('{"a": 2000000}', "a a", "outside 0 to 1999999"),
        ('{"model": {}}', "a a", "load it as a HuggingFaceTokenizer"),
        ('{"a": 0, "aa": 1}', "", "merges.txt is empty"),
        ('{"a": 0, "aa": 1}', "#version\na a\naa a", 'merges.txt, line 3: the merge "aa a" needs'),
        ('{"a": 0, "aa": 1}', "a a\na", 'line 2: "a" is not a merge'),
        ('{"a": 0, "aa": 1999999}', "a a", "no token for the byte 0x62"),
    ],
)
def test_bad_bpe_files(tmp_path, vocab, merges, message):
    (tmp_path / "vocab.json").write_text(vocab)
    (tmp_path / "merges.txt").write_text(merges)
    with pytest.raises(errors.Error, match=message):
        Tokenizer.gpt2(tmp_path / "vocab.json", tmp_path / "merges.txt").encode("aab")


def test_too_many_merges(tmp_path, small_bpe_files):
    (tmp_path / "merges.txt").write_text("a a\n" * 4_194_303)
    with pytest.raises(errors.LimitError, match="limit of 4194302"):
        Tokenizer.gpt2(small_bpe_files[0], tmp_path / "merges.txt")


def test_bad_options(tmp_path, small_bpe_files):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(2**28 + 1)
    for arguments, error, message in [
        (["SFTTokenizer"], errors.UnsupportedError, '"SFTTokenizer" is not supported'),
        (["gpt2"], errors.InvalidError, '"gpt2" is unknown; choose one of GPT2BPETokenizer'),
        (["GPT2BPETokenizer", small_bpe_files[0]], errors.InvalidError, "needs a merge file"),
        (["HuggingFaceTokenizer", tmp_path], FileNotFoundError, "tokenizer.json"),
        (["HuggingFaceTokenizer", small_bpe_files[0]], errors.FormatError, "not a tokenizer.json"),
        (["BertWordPieceCase", tmp_path / "huge"], errors.LimitError, "huge"),
    ]:
        with pytest.raises(error, match=message):
            Tokenizer(*arguments)
    for count in -1, 2_000_000 - 556:
        with pytest.raises(errors.InvalidError, match="from 0 to 1999443"):
            Tokenizer.gpt2(*small_bpe_files, vocab_extra_ids=count)


@pytest.fixture
def package():
    return pytest.importorskip("tokenizers")


@pytest.fixture
def their_bpe(package, small_bpe_files):
    return package.ByteLevelBPETokenizer(*map(str, small_bpe_files))._tokenizer


@pytest.fixture
def their_wordpiece(package, small_wordpiece_file):
    return package.BertWordPieceTokenizer(str(small_wordpiece_file))._tokenizer


def assert_follows(theirs, folder, scripts, parts):
    theirs.save(str(folder / "tokenizer.json"))
    ours, draw = Tokenizer.from_file(folder), random.Random(5)
    assert ours.vocab_size == theirs.get_vocab_size()
    parts = [*parts, " ", " ", "\n", "\u3000", "\x0b", "the", "\xc9", "<"]
    for text in scripts, *("".join(draw.choices(parts, k=draw.randrange(9))) for _ in range(300)):
        for special in False, True:
            theirs.encode_special_tokens = not special
            expected = theirs.encode(text, add_special_tokens=special).ids
            assert ours.encode(text, allow_special=special, add_special=special).tolist() == expected, text
        if "WordPiece" in str(theirs.decoder):
            assert ours.decode(expected) == theirs.decode(expected, skip_special_tokens=False)


@pytest.mark.parametrize("prefix_space", [False, True])
def test_bpe_json(package, their_bpe, tmp_path, scripts, prefix_space):
    their_bpe.pre_tokenizer = package.pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    their_bpe.add_special_tokens(["<|endoftext|>", "<s>", "</s>", package.AddedToken("<mask>", lstrip=True)])
    their_bpe.add_tokens(
        ["<tag>", "<tag>s", "two words", "\xfcber", package.AddedToken("<eat>", rstrip=True)]
    )
    their_bpe.post_processor = package.processors.RobertaProcessing(("</s>", 558), ("<s>", 557))
    parts = ["<|endoftext|>", "<s>", "<mask>", "<tag>", "s", "two words", "\xfcber", "<eat>"]
    assert_follows(their_bpe, tmp_path, scripts, parts)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lowercase": False},
        {"lowercase": False, "strip_accents": True},
        {"strip_accents": False},
        {"handle_chinese_chars": False, "clean_text": False},
        None,
    ],
    ids=str,
)
@pytest.mark.parametrize("later", [[], ["Th\xc9 the", "\u4e2d"]], ids=["raw", "normalized"])
def test_wordpiece_json(package, their_wordpiece, tmp_path, scripts, settings, later):
    their_wordpiece.normalizer = None if settings is None else package.normalizers.BertNormalizer(**settings)
    their_wordpiece.add_tokens([package.AddedToken("New", normalized=False), *later])
    template = package.processors.TemplateProcessing(
        "[CLS] [CLS] $A [SEP]", None, [("[CLS]", 2), ("[SEP]", 3)]
    )
    their_wordpiece.post_processor = template
    assert_follows(
        their_wordpiece,
        tmp_path,
        scripts,
        ["[MASK]", "[mask]", "New", "new", "\ufffd", "\0", "Th", "\u4e2d", "."],
    )


def load_edited(theirs, folder, path, value):
    root = json.loads(theirs.to_str())
    section, _, key = path.rpartition(".")
    (root[section] if section else root)[key] = value
    (folder / "tokenizer.json").write_text(json.dumps(root))
    return Tokenizer.from_file(folder / "tokenizer.json")


def test_listed_special_tokens_take_the_roles(their_bpe, tmp_path):
    assert load_edited(their_bpe, tmp_path, "added_tokens", []).eod == 556
    listed = [{"id": 557, "content": "</s>", "special": True}]
    assert load_edited(their_bpe, tmp_path, "added_tokens", listed).eod == 557


def test_the_folder_names_the_roles(their_bpe, tmp_path):
    their_bpe.add_special_tokens(["<|endoftext|>", "<|im_end|>", "<|old|>"])
    their_bpe.save(str(tmp_path / "tokenizer.json"))

    def eod(**config):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        tokenizer = pickle.loads(pickle.dumps(Tokenizer.from_file(tmp_path)))
        assert tokenizer.eod == tokenizer.eos == Tokenizer.from_file(tmp_path / "tokenizer.json").eod
        return tokenizer.eod

    assert [eod(), eod(eos_token="<|im_end|>"), eod(eos_token={"content": "<|im_end|>"})] == [556, 557, 557]
    assert eod(eos_token="<|absent|>") is None
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<|old|>"}')
    assert [eod(eos_token="<|im_end|>"), eod(eos_token="<|im_end|>", added_tokens_decoder={})] == [558, 557]
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|im')
    with pytest.raises(errors.FormatError, match=r"tokenizer_config\.json, line 1"):
        Tokenizer.from_file(tmp_path)


def test_merges_as_strings(their_bpe, tmp_path, small_bpe_files, bpe, scripts):
    merges = small_bpe_files[1].read_text("utf-8").splitlines()[1:]
    assert_alike(load_edited(their_bpe, tmp_path, "model.merges", merges), bpe, scripts)


def split(behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": "a"}, "behavior": behavior, "invert": False}


def before_bytes(*stages, add_prefix_space=False):
    last = {"type": "ByteLevel", "add_prefix_space": add_prefix_space}
    return {"type": "Sequence", "pretokenizers": [*stages, last]}


FIVE_IDS = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "x"}}],
    "special_tokens": {"x": {"ids": [1] * 5}},
}


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("bpe", "model.type", "Unigram", 'model "Unigram" is not supported'),
        ("bpe", "model.dropout", 0.1, "dropout"),
        ("bpe", "model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("bpe", "model.merges", [["a"]], "merge 0 is not two tokens"),
        ("bpe", "normalizer", {"type": "NFKC"}, 'normalizer "NFKC".*rw.tokenize'),
        ("bpe", "pre_tokenizer", None, 'pre-tokenizer "none"'),
        ("bpe", "pre_tokenizer", before_bytes(split(behavior="MergedWithNext")), '"Split".*MergedWithNext'),
        ("bpe", "pre_tokenizer", before_bytes(split(behavior="Removed")), '"Split".*Removed'),
        ("bpe", "pre_tokenizer", before_bytes({"type": "Punctuation"}), '"Punctuation"'),
        ("bpe", "pre_tokenizer", before_bytes(split(), add_prefix_space=True), "add_prefix_space after"),
        ("bpe", "pre_tokenizer", before_bytes(*[split()] * 8), "more than 8 stages"),
        ("bpe", "decoder", {"type": "CTC"}, 'decoder "CTC"'),
        ("bpe", "post_processor", FIVE_IDS, "limit of 4 tokens"),
        ("bpe", "added_tokens", [{"id": 557, "content": "x" * 256}], "limits are 1 and 255"),
        (
            "bpe",
            "added_tokens",
            [{"id": 557, "content": "xy", "lstrip": strips} for strips in (False, True)],
            "listed twice",
        ),
        ("wordpiece", "pre_tokenizer", {"type": "Whitespace"}, 'pre-tokenizer "Whitespace"'),
        ("wordpiece", "model.max_input_chars_per_word", 1001, "limits are 1 and 1000"),
        ("wordpiece", "model.continuing_subword_prefix", "#" * 16, "continuing_subword_prefix"),
        ("wordpiece", "model.unk_token", "<unk>", 'lacks its unk_token "<unk>"'),
        ("wordpiece", "decoder.prefix", "@@", "decoder whose prefix"),
    ],
)
def test_other_kinds_are_refused_by_name(request, tmp_path, kind, path, value, message):
    with pytest.raises(errors.Error, match=f"tokenizer.json: .*{message}"):
        load_edited(request.getfixturevalue(f"their_{kind}"), tmp_path, path, value)
