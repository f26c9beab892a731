"""`rankwise plan` on recorded machines, against locality.tsv and a reading of the XML that uses no hwloc."""

import csv
import json
import os
import random
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import BIN, external_data, run

TWO_SOCKETS = Path(__file__).with_name("two-sockets.xml")
MACHINES = [
    "coral-lassen",
    "cts1-pascal",
    "eas-tioga",
    "epyc-corona",
    "g4dnmetal",
    "nvidiaDGX2",
    "power8gpudistances",
    "power9-gpu-numa-nodes",
]
# Loading hwloc's plug-ins is most of the command's time, and a file needs none.
CLEAN = dict.fromkeys(os.environ) | {"HWLOC_PLUGINS_PATH": "/nonexistent"}


def rankwise_plan(*flags, variables=None, **options):
    return run(BIN / "rankwise", "plan", *flags, env=CLEAN | (variables or {}), **options)


def numbers(ranges):
    bounds = (part.split("-") for part in ranges.split(","))
    return {number for ends in bounds for number in range(int(ends[0]), int(ends[-1]) + 1)}


class Machine:
    def __init__(self, name):
        self.path = external_data(f"topologies/{name}.xml")
        with external_data("topologies/locality.tsv").open() as table:
            self.gpus = [
                row for row in csv.DictReader(table, delimiter="\t") if row["file"] == self.path.name
            ]
        self.is_amd = self.gpus[0]["vendor_device"].startswith("1002")
        tree = ElementTree.parse(self.path)
        self.cores = [
            {int(cpu.get("os_index")) for cpu in core.iterfind(".//object[@type='PU']")}
            for core in tree.iterfind(".//object[@type='Core']")
        ]
        self.cpus = set().union(*self.cores)
        self.gpu_memory = {int(node.get("os_index")) for node in tree.iterfind(".//*[@subtype='GPUMemory']")}

    def plan(self, order, allowed, *flags):
        variable = "ROCR_VISIBLE_DEVICES" if self.is_amd else "CUDA_VISIBLE_DEVICES"
        variables = {} if order is None else {variable: ",".join(map(str, order))}
        cpus = [] if allowed is None else ["--cpus", ",".join(map(str, allowed))]
        return json.loads(
            rankwise_plan("--topology", self.path, "--json", *cpus, *flags, variables=variables).stdout
        )

    def check(self, order=None, allowed=None, ranks_per_gpu=1):
        gpus = (self.gpus if order is None else [self.gpus[index] for index in order]) * ranks_per_gpu
        plan = self.plan(order, allowed, *([] if ranks_per_gpu == 1 else ["--ranks", len(gpus)]))
        allowed = self.cpus if allowed is None else allowed
        cores = [core & allowed for core in self.cores if core & allowed]
        assert [(rank["local_rank"], rank["gpu"]) for rank in plan] == list(
            enumerate(g["pci_bus_id"] for g in gpus)
        )

        crowds = Counter(gpu["cpus"] for gpu in gpus)
        room = {home: sum(core <= numbers(home) for core in cores) for home in crowds}
        enough = len(cores) >= len(gpus) and all(room[home] >= crowds[home] for home in crowds if room[home])
        users = Counter(cpu for rank in plan for cpu in rank["cpus"])
        for rank, gpu in zip(plan, gpus, strict=True):
            cpus, nodes = set(rank["cpus"]), set(rank["numa_nodes"])
            assert cpus and cpus == set().union(*(core for core in cores if core & cpus))
            assert nodes and not nodes & self.gpu_memory
            assert rank["far_from_gpu"] == (room[gpu["cpus"]] == 0)
            if not rank["far_from_gpu"]:
                assert cpus <= numbers(gpu["cpus"])
                assert nodes == numbers(gpu["numa_nodes"]) - self.gpu_memory
            assert rank["shares_cores"] == any(users[cpu] > 1 for cpu in cpus)
            if enough or (all(room.values()) and room[gpu["cpus"]] >= crowds[gpu["cpus"]]):
                assert not rank["shares_cores"]
        assert users.keys() >= allowed & set().union(*map(numbers, crowds)), "a core near a GPU is idle"


@pytest.fixture(params=MACHINES)
def machine(request):
    return Machine(request.param)


def test_each_rank_is_beside_its_gpu_however_they_are_ordered_or_hidden(machine):
    count = len(machine.gpus)
    machine.check()
    machine.check(ranks_per_gpu=2)
    for order in range(count - 1, -1, -1), range(1, count, 2), [count - 1], [count - 1, 0]:
        machine.check(order)


def test_ranks_stay_inside_a_restricted_cpuset(machine):
    machine.check(allowed={min(core) for core in machine.cores})
    machine.check(allowed=numbers(machine.gpus[0]["cpus"]))
    machine.check(allowed={max(machine.cpus)})
    chance = random.Random(machine.path.name)
    for _ in range(12):
        order = chance.sample(range(len(machine.gpus)), chance.randint(1, len(machine.gpus)))
        machine.check(order, set(chance.sample(sorted(machine.cpus), chance.randint(1, len(machine.cpus)))))


def test_wider_strategies_and_no_gpus_keep_gpu_memory_out(machine):
    exclusive, node, socket = (
        machine.plan(None, None, "--strategy", s) for s in ["exclusive", "node", "socket"]
    )
    for ranks in zip(exclusive, node, socket, machine.gpus, strict=True):
        assert (
            set(ranks[0]["cpus"])
            <= numbers(ranks[3]["cpus"])
            <= set(ranks[1]["cpus"])
            <= set(ranks[2]["cpus"])
        )
    without_gpus = machine.plan([], None, "--ranks", 4)
    assert [rank["gpu"] for rank in without_gpus] == [None] * 4
    assert sorted(cpu for rank in without_gpus for cpu in rank["cpus"]) == sorted(machine.cpus)
    assert not machine.gpu_memory & {n for rank in node + socket + without_gpus for n in rank["numa_nodes"]}


def test_uuids_and_hip_s_variable_apply_to_a_file():
    def gpus(name, **variables):
        printed = rankwise_plan(
            "--topology", external_data(f"topologies/{name}"), "--json", variables=variables
        )
        return [rank["gpu"] for rank in json.loads(printed.stdout)]

    uuids = re.findall(
        r'"NVIDIAUUID" value="(GPU-\w+)', external_data("topologies/g4dnmetal.xml").read_text()
    )
    assert gpus("g4dnmetal.xml", CUDA_VISIBLE_DEVICES=f"{uuids[7]},{uuids[0]}") == [
        "0000:f5:00.0",
        "0000:18:00.0",
    ]
    assert gpus("eas-tioga.xml", ROCR_VISIBLE_DEVICES="0,3,4,7", HIP_VISIBLE_DEVICES="1") == ["0000:ce:00.0"]


def test_the_table():
    printed = rankwise_plan(
        "--topology", TWO_SOCKETS, "--cpus", "0,8", variables={"CUDA_VISIBLE_DEVICES": "2,0"}
    )
    assert printed.stdout.splitlines() == [
        "rank  GPU           NUMA  CPUs  cores  threads",
        "   0  0000:c1:00.0  0     0,8       1        1  shared",
        "   1  0000:1a:00.0  0     0,8       1        1  shared  far from its GPU",
    ]


def test_this_machine_is_planned_for_the_launcher_s_ranks_inside_the_mask():
    cpu = max(os.sched_getaffinity(0))
    variables = CLEAN | {"RANK": 0, "WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
    printed = run("/usr/bin/taskset", "-c", cpu, BIN / "rankwise", "plan", "--json", env=variables)
    assert [rank["cpus"] for rank in json.loads(printed.stdout)] == [[cpu]] * 3


@pytest.mark.parametrize("plugins", ["/nonexistent", None], ids=["hwloc's parser", "libxml2"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: "rank,gpu\n",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace(' complete_cpuset="0x00000101"', ""),
        lambda text: text.replace(' complete_nodeset="0x00000007"', ""),
        lambda text: text.replace('type="Core"', 'type="Kernel"'),
    ],
)
def test_a_damaged_file_is_named(damage, plugins, tmp_path):
    path = tmp_path / "node.xml"
    path.write_text(damage(TWO_SOCKETS.read_text()))
    result = rankwise_plan("--topology", path, variables={"HWLOC_PLUGINS_PATH": plugins}, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{path} is damaged" in result.stderr


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "vast.xml").open("w") as stream:
        stream.truncate((64 << 20) + 1)
    result = rankwise_plan("--topology", tmp_path / "vast.xml", check=False)
    assert result.returncode == 1
    assert "67108864" in result.stderr


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--cpus", "16-31"], 1, "the CPU mask is empty"),
        (["--cpus", ""], 1, "is empty"),
        (["--synthetic", "pu:2"], 1, "not both"),
        (["--ranks", "0"], 2, "from 1 to 4096"),
        (["--ranks", "4097"], 2, "from 1 to 4096"),
        (["--strategy", "core"], 2, "exclusive, node, socket or none"),
    ],
)
def test_bad_requests_are_named(flags, code, cause):
    result = rankwise_plan("--topology", TWO_SOCKETS, *flags, check=False)
    assert result.returncode == code
    assert cause in result.stderr
