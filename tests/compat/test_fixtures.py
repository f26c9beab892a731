"""Every release's files still read, and mean what they did. Nothing here depends on how a BLAS rounds."""

import json
import shutil

import fixture_jobs as jobs
import pytest

import rankwise as rw
from harness import VECTORS
from rankwise.errors import MismatchError


@pytest.fixture(params=sorted(path.name for path in jobs.FIXTURES.iterdir()))
def release(request, tmp_path):
    """A copy of one release's fixtures."""
    return shutil.copytree(jobs.FIXTURES / request.param, tmp_path / "release")


@pytest.fixture
def answers(release):
    return json.loads((release / "answers.json").read_text())


def test_the_known_answers_that_other_tests_check_have_not_been_edited(answers):
    assert {name: jobs.sha256((VECTORS / name).read_bytes()) for name in answers["vectors"]} == answers[
        "vectors"
    ]


def test_digests_are_the_same(answers):
    assert jobs.digests() == answers["digests"]


@pytest.mark.parametrize("kind", ["megatron", "llmc"])
def test_token_files_read(release, answers, kind):
    tokens = rw.tokens.TokenFile(release / kind)
    documents = [[*document, 15] for document in jobs.DOCUMENTS]
    expected = documents if kind == "megatron" else [[token for each in documents for token in each]]
    assert [tokens.document(index).tolist() for index in range(tokens.num_documents)] == expected
    assert (tokens.format, f"{tokens.fingerprint:016x}") == (kind, answers["token_fingerprint"])


def test_the_checkpoint_holds_the_same_bytes_and_the_trace_their_digests(release, answers):
    checkpoint = rw.Checkpoint(release / "train")
    checkpoint.verify()
    assert (checkpoint.step, checkpoint.samples, checkpoint.seed, checkpoint.world_size) == (2, 28, 11, 4)
    assert jobs.tensor_hashes(release / "train") == answers["tensor_hashes"]
    digests = {name: f"{rw.digest(checkpoint.read(name)):016x}" for name in checkpoint.tensors}
    assert digests == jobs.trace(release / "train")[-1]["tensors"]


def test_a_new_run_starts_as_the_traced_one_did(release):
    jobs.train(release, "again", 2)
    for old, new in zip(jobs.trace(release / "train"), jobs.trace(release / "again"), strict=True):
        for field in "step", "samples", "indices", "contents", "initial":
            assert old.get(field) == new.get(field)
    found = rw.diff.compare(release / "train", release / "again")
    assert found.same or found.cause == "arithmetic"
    assert rw.diff.compare(release / "train", release / "train").steps_compared == 2


def test_the_trainer_resumes_on_other_layouts(release, answers):
    shutil.copytree(release / "train", release / "copy")
    assert jobs.train(release, "train", 2) == answers["weights_digest"]
    assert jobs.train(release, "train", 4) == jobs.train(release, "copy", 4, ranks=3)
    assert [line["step"] for line in jobs.trace(release / "copy")] == [1, 2, 3, 4]


def test_a_run_without_the_option_was_summed_in_tree_order(release):
    options = rw.Options.for_run().update(sum_order="serial")
    with pytest.raises(MismatchError, match='sum-order was "tree", and is now "serial"'):
        options.check_unchanged((release / "train" / "options.json").read_text())


def test_a_pytorch_run_resumes(release, answers):
    pytest.importorskip("torch")
    attached, _, read = jobs.train_in_torch(release, 5)
    assert attached == answers["torch_state"]
    assert read == answers["torch_samples"][12:]
