"""Every composed script ends on the same state however it is cut and laid out, or is refused for a reason."""

import json
import os
import sys

import pytest

from harness import launcher, run

pytest.importorskip("torch")
import composed_scripts as scripts

# RANKWISE_SCRIPTS=FIRST:END tries other seeds.
PLANS = [
    scripts.choose(seed) for seed in range(*map(int, os.environ.get("RANKWISE_SCRIPTS", "0:40").split(":")))
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each seed, its first start's and its second's. Starts share launches, since those are slow."""
    folder, found = tmp_path_factory.mktemp("composed"), {plan["seed"]: [] for plan in PLANS}
    for ranks in 1, 2, 3, 2, 1:
        starts = []
        for plan in PLANS:
            for number in range(len(found[plan["seed"]]), 2):
                if plan["ranks"][number] != ranks:
                    break
                starts.append([plan, str(folder / str(plan["seed"])), number == 0])
        if ranks == 1:
            results = [scripts.start(*arguments) for arguments in starts]
        else:
            (folder / "starts").write_text(json.dumps(starts))
            run(*launcher("fork", ranks), sys.executable, scripts.__file__, folder / "starts")
            results = json.loads((folder / "starts.out").read_text())
        for (plan, *_), result in zip(starts, results, strict=True):
            found[plan["seed"]].append(result)
    return found


@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: plan["seed"])
def test_a_script_is_right_or_refused_and_never_refused_if_it_can_be_served(plan, outcomes):
    whole, (first, second) = scripts.start(plan), outcomes[plan["seed"]]
    assert whole.get("step") == scripts.STEPS, whole
    refusals = [
        bool(
            scripts.REFUSED_IF_SAVING.union(scripts.REFUSED_ON_SEVERAL if ranks > 1 else ()).intersection(
                plan["has"]
            )
        )
        for ranks in plan["ranks"]
    ]
    assert ["refused" in first, "refused" in second] == refusals, (plan, first, second)
    assert refusals[0] or first["step"] == plan["stop_after"]
    assert refusals[1] or second == whole, plan


def test_the_seeds_use_every_ingredient():
    assert {name for plan in PLANS for name in plan["has"]} == {*scripts.LAYERS, *scripts.HABITS}
    assert {plan["stop"] for plan in PLANS} == set(scripts.STOPS)
