"""Data sets over many token files: their splits, their documents, and the options that name them."""

import itertools
import pickle
import random
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import run
from rankwise.errors import Error, InvalidError
from rankwise.tokens import TokenDataset, open_data
from token_formats import write_llmc, write_megatron


def random_files(folder, chance):
    """Each token is (file, document), so that a sample says where it came from. Some documents are empty."""
    files = {}
    for file in range(chance.randint(1, 5)):
        lengths = [chance.choice([0, 1, 2, 7, 20]) for _ in range(chance.choice([1, 3, 10, 30]))]
        documents = [[100 * file + number] * length for number, length in enumerate(lengths)]
        write_megatron(folder / f"part{file}", [[ids[:1], ids[1:]] for ids in documents])
        files[folder / f"part{file}"] = documents
    return files


def megatron_range(shares, part, count):
    bounds = [0, *itertools.accumulate(share / sum(shares) for share in shares)]
    return slice(round(bounds[part] * count), round(bounds[part + 1] * count))


def windows(documents, length):
    ids = [*itertools.chain(*documents)]
    return [ids[first : first + length + 1] for first in range(0, len(ids) - length, length)]


def check_documents(dataset, index, ids):
    sample = dataset[index]
    runs = [len([*group]) for _, group in itertools.groupby(ids[:-1])]
    assert (sample["input_ids"].tolist(), sample["targets"].tolist()) == (ids[:-1], ids[1:])
    assert sample["position_ids"].tolist() == [position for length in runs for position in range(length)]
    assert sample["loss_mask"].tolist() == [one == other for one, other in itertools.pairwise(ids)]
    starts = [0, *itertools.accumulate(runs)]
    assert sample["cu_seqlens"].tolist() == starts + starts[-1:] * (len(ids) - len(starts))
    file, documents = dataset.locate(index)
    assert str(file.path).endswith(f"part{ids[0] // 100}")
    assert documents == range(ids[0] % 100, ids[-1] % 100 + 1)


def test_splits_and_boundaries_follow_a_plain_reference(tmp_path):
    served = refused = 0
    for seed in range(120):
        chance = random.Random(seed)
        files, length = random_files(tmp_path, chance), chance.choice([1, 3, 8])
        shares = chance.choice([(1, 0, 0), (90, 5, 5), (2, 1, 1), (0.5, 0, 0.5), (0, 1, 3), (969, 30, 1)])
        expected = [
            [
                ids
                for documents in files.values()
                for ids in windows(documents[megatron_range(shares, part, len(documents))], length)
            ]
            for part in range(3)
        ]
        if any(share and not samples for share, samples in zip(shares, expected, strict=True)):
            with pytest.raises(InvalidError, match="one sample takes"):
                TokenDataset(files, length).split(shares)
            refused += 1
            continue
        served += 1
        parts = pickle.loads(pickle.dumps(TokenDataset(files, length).split(shares)))
        assert [[ids.tolist() for ids in part or ()] for part in parts] == expected
        assert len({part.fingerprint for part in parts if part}) == np.count_nonzero(shares)
        seen = [{*itertools.chain(*(part or ()))} for part in parts]
        assert sum(map(len, seen)) == len(set().union(*seen))
        marked = TokenDataset(files, length, boundaries=True).split(shares)
        for dataset, samples in zip(marked, expected, strict=True):
            for index, ids in enumerate(samples):
                check_documents(dataset, index, ids)
    assert min(served, refused) > 20


def test_fingerprints_are_frozen(tmp_path):
    write_megatron(tmp_path / "a", [[[1, 2, 3]], [[4, 5]]])
    whole = TokenDataset(tmp_path / "a", 1)
    assert whole.fingerprint == whole.file.fingerprint == whole.split("7").training.fingerprint
    others = [*whole.split("1,1")[:2], TokenDataset([whole.file] * 2, 1)]
    assert [f"{each.fingerprint:016x}" for each in others] == [
        "ad8b6f1c20dfe9ab",
        "7408c5e716a35e86",
        "b96be544d9c60ec1",
    ]


def test_an_id_may_end_the_documents(tmp_path):
    write_llmc(tmp_path / "bare.bin", [5, 0, 0, 6, 7, 0, 8])
    sample = TokenDataset(tmp_path / "bare", 6, boundaries=True, eod=0)[0]
    assert sample["position_ids"].tolist() == [0, 1, 0, 0, 1, 2]
    assert sample["loss_mask"].tolist() == [1, 0, 0, 1, 1, 0]
    assert sample["cu_seqlens"].tolist() == [0, 2, 3, 6, 6, 6, 6]


def test_what_cannot_be_served_is_named(tmp_path):
    write_llmc(tmp_path / "bare.bin", range(99))
    write_megatron(tmp_path / "a", [[range(9)]] * 10)
    bare, good = tmp_path / "bare", TokenDataset(tmp_path / "a", 4)
    for call, words in [
        (lambda: TokenDataset([], 4), "list of token files is empty"),
        (lambda: TokenDataset([bare, good.file], 99), r"bare.bin \(the longest of 2\) holds 99 tokens"),
        (lambda: TokenDataset(bare, 4, boundaries=True), "give the id that ends them as eod"),
        (lambda: TokenDataset(bare, 4, eod=0), "pass boundaries=True"),
        (lambda: TokenDataset(bare, 4).split("9,1"), "no validation sample.*hold out whole files"),
        (lambda: good.split("50,49,1"), "no test sample.*larger share"),
        (lambda: good.split("1,1").training.split("1,1"), "split already"),
    ]:
        with pytest.raises(InvalidError, match=words):
            call()


def test_a_split_is_read_as_people_type_it(tmp_path):
    write_megatron(tmp_path / "a", [[range(3)]] * 100)
    whole = TokenDataset(tmp_path / "a", 1)
    for text in (
        "90,8,2",
        " 90, 8, 2\n",
        "90 8 2",
        "45/4/1",
        "90%;8%;2%",
        "0.9,.08,2e-2",
        "[90, 8, 2]",
        "90,8,2,",
    ):
        assert [len(part) for part in whole.split(text)] == [269, 23, 5], text
    for text in (
        "",
        "0,0",
        "90,,5",
        "-1,2",
        "nan",
        "1e999",
        "1,1,1,1",
        "99,5 0",
        "99,5;1",
        "90-5-5",
        "a",
        "1e308,1e308",
    ):
        with pytest.raises(InvalidError, match="one to three shares"):
            whole.split(text)


@pytest.fixture
def corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["web", "code", "en/text", "fr/text", "old/fr/text", "my books", "7"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_megatron(tmp_path / name, [[[number] * 5]] * 10 * (number + 1))
    return tmp_path


def first_ids(count=80, **values):
    training = open_data(seq_length=4, **values).training
    return [int(training[position][0]) for position in range(count)]


def test_a_list_gives_one_order_however_it_is_written(corpora, monkeypatch):
    sources = {"web": (TokenDataset("web", 4), 0.7), "my books": (TokenDataset("my books", 4), 0.3)}
    expected = [int(rw.Blend(sources)[position][0]) for position in range(80)]
    assert (expected.count(0), expected.count(5)) == (56, 24)
    assert first_ids(data_path=[0.3, corpora / "my books.idx", 0.7, "./web.bin"]) == expected
    assert first_ids(data_path="0.7 web # Crawled\n0.3 'my books'") == expected
    assert first_ids(data_path="0.3 'my books' 0.7 web.bin") == expected
    monkeypatch.setenv("CORPORA", str(corpora))
    for text in (
        '0.7 web 0.3 "my books"',
        "\ufeff# The mixture\r\n7e-1\t$CORPORA/web  # Crawled\r\n\r\n\ufeff.3\xa0'my books'\r",
    ):
        (corpora / "list").write_text(text, "utf-8", newline="")
        assert first_ids(data_args_path="list") == expected
    options = rw.Options().declare_data().declare(rw.Option("seq-length", int, 4))
    options.set_defaults(data="code").parse(["--data-path", "0.7", "web", "0.3", "my books"])
    assert [int(open_data(options).training[position][0]) for position in range(80)] == expected


def test_sizes_decide_without_weights_and_folders_tell_names_apart(corpora):
    paths = [corpora / "en/text", "fr/text", "old/fr/text", "./7"]
    names = ["en/text", "fr/text", "old/fr/text", "7"]
    sets = [TokenDataset(path, 4) for path in paths]
    blend = rw.Blend({name: (each, len(each)) for name, each in zip(names, sets, strict=True)})
    assert first_ids(data_path=paths) == [int(blend[position][0]) for position in range(80)]
    assert isinstance(open_data(data_path="7", seq_length=4).training, TokenDataset)


def test_a_weight_too_small_for_a_double_is_not_zero(corpora):
    weights = open_data(data_path="1e-400 web 0e5 code 1 7.bin", seq_length=4).training.weights
    assert [weight > 0 for weight in weights] == [True, False, True]


def test_held_out_parts_have_each_sample_of_each_file_once(corpora):
    _, validation, test = open_data(data_path=[0.9, "web", 0.1, "code"], split="8,2", seq_length=4)
    assert ([ids[0] for ids in validation], test) == ([0] * 2 + [1] * 4, None)


def test_a_bad_list_is_named(corpora):
    (corpora / "text").write_text("some text")
    for values, words in [
        ({}, "give --data, --data-path or --data-args-path"),
        ({"data": "web", "data_path": "code"}, "--data and --data-path are both given"),
        ({"data_path": [-1, "web"]}, "weight cannot be -1"),
        ({"data_path": [float("nan"), "web"]}, "weight cannot be nan"),
        ({"data_path": "-1e-400 web"}, "weight cannot be -1e-400"),
        ({"data_path": ["70%", "web"]}, "weight cannot be 70%"),
        ({"data_path": [0, "web", 0, "code"]}, "all the weights are 0"),
        ({"data_path": "0,6 web"}, 'no file "6 web"'),
        ({"data_path": [1, 2, "web"]}, "follows another"),
        ({"data_path": [1, "web", "code"]}, "code has no weight"),
        ({"data_path": ["web", 1, "code", 2]}, "web has no weight"),
        ({"data_path": [1, "web", 1]}, "ends in a weight"),
        ({"data_path": [7, "web"]}, "7 may be a weight or a token file"),
        ({"data_path": ["web", "./web.bin"]}, "web is listed twice"),
        ({"data_path": ["web", "text"]}, "text is not a token file"),
        ({"data_path": ["web", "code"], "split": "1,99"}, "no training sample: that part of web.bin"),
        ({"data_args_path": "absent"}, "--data-args-path: .*absent"),
        ({"data_args_path": "/dev/zero"}, "--data-args-path: /dev/zero"),
    ]:
        with pytest.raises(Error, match=words):
            open_data(seq_length=4, **values)
    for content, words in [
        (b"# Nothing\n", "list is empty"),
        (b"1 web\r\n\r\n0,5 code", "list, line 3: a weight cannot be 0,5"),
        (b"1 web\n2 cod\x1b", r'list, line 2: there is no file "cod\\'),
        (b"1 'web", "line 1: a quote is not closed"),
        (b"1 web\n1 caf\xe9", "line 2: the byte 0xE9"),
        (b"1 web\0 1 code", "line 1: the byte 0x00"),
        ("1 web".encode("utf-16"), "is UTF-16"),
    ]:
        (corpora / "list").write_bytes(content)
        with pytest.raises(Error, match=words):
            open_data(data_args_path="list", seq_length=4)


COUNT_MAPPINGS = """
import resource, sys
from rankwise.tokens import open_data
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
training, validation, test = open_data(data_args_path=sys.argv[1], split="2,1,1", seq_length=2)
print(training[9_999], len(validation), validation[-1], test[-1])
print(sum("/shard" in line for line in open("/proc/self/maps")))
"""


def test_ten_thousand_files_open_under_the_usual_limits(tmp_path):
    write_megatron(tmp_path / "first", [[[part] * 3] for part in (1, 1, 2, 3)])
    for number, suffix in itertools.product(range(10_000), ("bin", "idx")):
        (tmp_path / f"shard{number}.{suffix}").hardlink_to(tmp_path / f"first.{suffix}")
    (tmp_path / "list").write_text("".join(f"{1 + n % 7} {tmp_path}/shard{n}\n" for n in range(10_000)))
    result = run(sys.executable, "-c", COUNT_MAPPINGS, tmp_path / "list")
    assert result.stdout == "[1 1 1] 10000 [2 2 2] [3 3 3]\n20000\n"
