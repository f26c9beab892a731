"""Serial order against a plain loop. The file is also the script that the ranks run."""

import json
import os
import sys
from pathlib import Path

import pytest

import harness

torch = pytest.importorskip("torch")
import plain_loop as plain  # noqa: E402
import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402

WITH_SUPPORT = {"PYTHONPATH": f"{harness.BUILD / 'python'}:{Path(harness.__file__).parent}"}
SIZES = {"global_batch_size": plain.MICROBATCHES * plain.MICRO, "micro_batch_size": plain.MICRO}


def train(run_dir, sum_order="serial", **options):
    with rwt.Run(**SIZES, train_iters=plain.STEPS, run_dir=run_dir, sum_order=sum_order, **options) as run:
        model, optimizer = plain.build()
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(plain.DATASET, shuffle=False):
            assert [*step.batch.microbatches] == [
                *range(run.rank, plain.MICROBATCHES, run.world_size)
            ] or sum_order == "tree"
            for x, y in step:
                plain.backward(model, x, y)
                step.log(loss=y.mean())
            plain.update(model, optimizer)
    return plain.hashes(model)


def spectral_vectors():
    """Each micro-batch moves them by another number of iterations, so only the step's last may count."""
    with rwt.Run(global_batch_size=5, micro_batch_size=1, train_iters=1, sum_order="serial") as run:
        model = torch.nn.utils.spectral_norm(torch.nn.Linear(9, 9))
        run.attach(model=model)
        expected = torch.nn.utils.spectral_norm(torch.nn.Linear(9, 9))
        expected.load_state_dict(model.state_dict())
        for step in run.steps(range(1, 6), shuffle=False):
            for calls in step:
                for _ in range(calls):
                    model(torch.ones(9))
        for _ in range(5):
            expected(torch.ones(9))
    return [plain.hashes(model), plain.hashes(expected)]


def in_another_order(run_dir):
    try:
        train(run_dir, "tree")
    except rw.errors.MismatchError as error:
        return str(error)


def work(folder, ranks):
    return {
        "whole": train(folder / f"whole-{ranks}"),
        "leg": train(folder / "legs", exit_interval=2),
        "refusal": in_another_order(folder / "legs"),
        "spectral": spectral_vectors(),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serial")


@pytest.fixture(scope="module")
def results(folder):
    """Every rank's, by the number of ranks. One run goes from 3 ranks to 1, and then to 2."""
    found = {}
    for ranks in 3, 1, 2:
        if ranks == 1:
            found[1] = [work(folder, 1)]
            continue
        harness.run(*harness.launcher("fork", ranks), sys.executable, __file__, folder, env=WITH_SUPPORT)
        found[ranks] = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
    return found


@pytest.fixture(scope="module")
def expected():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield plain.train()
    torch.set_num_threads(threads)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_weights_and_statistics_are_the_plain_loops(results, expected, ranks):
    assert [rank["whole"] for rank in results[ranks]] == [expected] * ranks


def test_so_are_those_of_a_run_that_resumes_on_other_layouts(results, expected):
    assert results[1][0]["leg"] != expected
    assert [rank["leg"] for rank in results[2]] == [expected] * 2


def test_the_trace_is_the_same_on_every_layout(results, folder):
    for other in "whole-2", "whole-3", "legs":
        found = rw.diff.compare(folder / "whole-1", folder / other)
        assert (found.same, found.steps_compared) == (True, plain.STEPS)


def test_tree_order_gives_other_bits_and_diff_names_the_option(results, expected, folder):
    assert train(folder / "tree", "tree") != expected
    found = rw.diff.compare(folder / "tree", folder / "whole-3")
    assert found.cause == "options"
    assert found.options == {"sum-order": ["tree", "serial"]}


def test_a_resume_in_another_order_is_refused_on_every_rank(results):
    for ranks in results.values():
        assert all('sum-order was "serial", and is now "tree"' in rank["refusal"] for rank in ranks)


def test_spectral_norm_keeps_the_last_microbatchs_vectors(results):
    for ranks in results.values():
        assert all(ours == last for ours, last in (rank["spectral"] for rank in ranks))


if __name__ == "__main__":
    rwt.init_process_group()
    found = work(Path(sys.argv[1]), os.environ["WORLD_SIZE"])
    Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(found))
