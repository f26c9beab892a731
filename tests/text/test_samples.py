"""`rankwise samples`, and the sources in `rankwise status`, against what runs really read."""

import json
import re
import shutil

import numpy as np
import pytest

import rankwise as rw
from harness import BIN, run
from rankwise import job
from rankwise.errors import InvalidError, NotFoundError

NAME = "co\x1b[2J\nde"
TEXTS = {
    "web": [f"Page {n}: {'日本語 ' * (n % 5)}and more." for n in range(30)],
    NAME: ["x = 1\n\x1b[2J\u202e\0y\nforged", "", "def f(): pass", "z" * 40],
}


def rankwise(*arguments, **options):
    return run(BIN / "rankwise", *arguments, **options)


@pytest.fixture(scope="module")
def tokenizer(small_bpe_files):
    return rw.Tokenizer("GPT2BPETokenizer", *small_bpe_files)


@pytest.fixture
def sources(tmp_path, tokenizer):
    for number, texts in enumerate(TEXTS.values()):
        with rw.TokenWriter(tmp_path / f"tokens{number}", tokenizer.vocab_size) as writer:
            for text in texts:
                writer.add(np.array(tokenizer.encode(text), np.int32))
    return {name: rw.TokenDataset(tmp_path / f"tokens{number}", 9) for number, name in enumerate(TEXTS)}


def train(directory, data, steps, on_step=lambda: None, **options):
    """What each step read, by its number from 1."""
    read = {}
    usual = {"micro_batch_size": 2, "global_batch_size": 6, "train_iters": steps}
    with rw.Run(run_dir=directory, comm=rw.Comm.single(), **usual | options) as training:
        training.attach(weights=np.zeros(1))
        for step in training.steps(data):
            read[step.index + 1] = [index for _, indices in training.microbatches(step) for index in indices]
            on_step()
    return read


def named(directory, step):
    return [(each["source"], each["sample"], each["epoch"]) for each in job.samples(directory, step).samples]


def test_each_step_is_named_across_edits_of_the_weights_the_batch_and_the_seed(tmp_path):
    allowed = {"allow_change": ["data", "global_batch_size", "seed"]}
    starts = [
        ({"a": 1, "b": 2}, {}),
        ({"c": 1, "a": 1}, {"global_batch_size": 10}),
        ({"b": 1}, {"seed": 2**64 - 1, "load": tmp_path / "old"}),
    ]
    expected = {}
    for number, (weights, options) in enumerate(starts):
        blend = rw.Blend({name: (range(ord(name) - 90), weight) for name, weight in weights.items()})
        directory = tmp_path / ("new" if "load" in options else "old")
        for step, picks in train(directory, blend, 3 * number + 3, **allowed, **options).items():
            expected[step] = [(blend.names[source], *rest) for source, *rest in picks]
    assert {step: named(directory, step) for step in range(1, 10)} == expected
    (directory / "data.json").write_text("")
    assert {step: named(directory, step) for step in range(1, 10)} == expected

    read = [name for picks in expected.values() for name, _, _ in picks]
    assert job.status(directory).sources == [
        {
            "name": name,
            "size": size,
            "share": share,
            "samples": read.count(name),
            "epochs": pytest.approx(read.count(name) / size),
        }
        for name, size, share in (("b", 8, 1), ("c", 9, 0), ("a", 7, 0))
    ]
    assert re.search(r"\n +b +100% +30 +3.75\n", rankwise("status", directory).stdout)


def test_a_run_that_has_not_saved_yet_answers_while_it_runs(tmp_path):
    answers = []
    read = train(tmp_path, 10, 2, lambda: answers.append(job.samples(tmp_path, 2)))
    assert [each["sample"] for each in answers[0].samples] == read[2]
    assert [each["microbatch"] for each in answers[0].samples] == [0, 0, 1, 1, 2, 2]
    assert "has reported only 0 steps" in answers[0].notes[0]
    assert str(job.samples(tmp_path, 2)).splitlines()[:2] == [
        "step 2 has 6 samples; --skip-steps 1 passes over it",
        f"  position 6, micro-batch 0: sample {read[2][0]}, epoch 0",
    ]
    assert "data:       1.2 epochs of 10 samples\n" in str(job.status(tmp_path))


def test_the_documents_and_their_text_are_those_that_were_read(tmp_path, sources, tokenizer, small_bpe_files):
    blend = rw.Blend({name: (source, 1) for name, source in sources.items()})
    flags = "--vocab-file", small_bpe_files[0], "--merge-file", small_bpe_files[1]
    pages = ""
    for step, picks in train(tmp_path / "run", blend, 4).items():
        command = "samples", tmp_path / "run", "--step", step, *flags
        pages += rankwise(*command).stdout
        found = json.loads(rankwise(*command, "--json").stdout)
        assert found["samples"] == job.samples(tmp_path / "run", step, tokenizer).samples
        for pick, sample in zip(picks, found["samples"], strict=True):
            ids = []
            for document in sample["documents"]:
                whole = list(tokenizer.encode(TEXTS[sample["source"]][document["document"]]))
                part = whole[document["offset"] :][: document["tokens"]]
                assert (document["length"], len(part)) == (len(whole), document["tokens"])
                assert document["text"].replace("\ufffd", "") == tokenizer.decode(part).replace("\ufffd", "")
                assert f"tokens{pick.source}" in document["file"]
                ids += part
            assert ids == blend[pick].tolist()
    pages += rankwise("status", tmp_path / "run").stdout
    assert not re.search("[\0-\t\v-\x1f\u202e]|\nde|\nforged", pages)
    assert all(shown in pages for shown in ("of co\\x1b[2J\\nde, epoch", "\\x00", "def f("))


def test_files_that_have_changed_or_gone_leave_the_samples_named(tmp_path, sources, tokenizer):
    train(
        tmp_path / "run", rw.Blend({"a": (sources["web"], 1), "b": (sources[NAME], 1), "c": (range(5), 1)}), 1
    )
    for suffix in ".bin", ".idx":
        shutil.move(tmp_path / f"tokens0{suffix}", tmp_path / f"tokens1{suffix}")
    found = job.samples(tmp_path / "run", 1, tokenizer)
    assert [each["documents"] for each in found.samples] == [None] * 6
    notes = "\n".join(sorted(found.notes))
    assert re.search(r"for a: .*tokens0.*\n.*for b: .*has changed since.*\nno text is shown for c", notes)


def test_mistakes_are_named(tmp_path, sources):
    train(tmp_path / "run", sources["web"], 1)
    for arguments, code, message in [
        ((), 2, "--step is required"),
        (("--step", "0"), 2, "--step"),
        (("--step", str(2**63 - 1)), 1, "2^63"),
        (("--step=1", "--vocab-file", tmp_path / "absent" / "tokenizer.json"), 1, "absent"),
    ]:
        result = rankwise("samples", tmp_path / "run", *arguments, check=False)
        assert (result.returncode, result.stdout) == (code, "")
        assert message in result.stderr
    with pytest.raises(InvalidError, match="count from 1"):
        job.samples(tmp_path / "run", 0)
    with pytest.raises(NotFoundError, match="no run that has described its data"):
        job.samples(tmp_path / "absent", 1)
