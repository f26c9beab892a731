import json
import sys

import pytest

from harness import BIN, ROOT, TEST_BIN, TEST_LIB, launcher, run
from rankwise import doctor, hw
from rankwise.errors import FormatError, InvalidError, NotFoundError, StateError

TWO_SOCKETS = ROOT / "tests" / "hw" / "two-sockets.xml"
NVML = TEST_LIB / "nvml" / "libnvidia-ml.so.1"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "CUDA_VISIBLE_DEVICES", "NCCL_P2P_DISABLE", "RANKWISE_BIND":
        monkeypatch.delenv(name, raising=False)


def test_gpus_are_described(monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_NVML", "gpus=3;links=18;sm.0=80")
    assert not hw.gpus(nvml_library=NVML).fp8
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    gpus = hw.gpus(nvml_library=NVML, root=tmp_path)
    assert gpus.visible[0] == hw.Gpu(
        vendor="nvidia",
        name="NVIDIA H100",
        uuid="GPU-a232f937-0000-1111-2222-333344445555",
        pci_address="0000:3a:00.0",
        architecture="sm_90",
        memory_bytes=80 << 30,
        compute_capability=(9, 0),
        fp8=True,
        links=18,
        mig_enabled=False,
        is_mig_instance=False,
        problem=None,
    )
    assert (gpus.names, len(gpus.installed), gpus.fp8) == (["NVIDIA H100"] * 2, 3, True)
    assert (gpus.driver_version, gpus.cuda_version) == ("570.86.15", 12080)
    assert gpus.peer_to_peer and gpus.infiniband == (False, "sysfs lists no adapter")


def test_no_gpu_is_a_normal_answer(tmp_path, caplog):
    gpus = hw.gpus(nvml_library=tmp_path / "absent.so", root=tmp_path)
    assert (gpus.visible, gpus.driver_version, gpus.fp8, gpus.warnings) == ((), None, False, ())
    assert gpus.peer_to_peer.usable is None and not gpus.peer_to_peer
    assert not caplog.records


def test_a_lost_gpu_is_logged(monkeypatch, caplog):
    monkeypatch.setenv("FAKE_NVML", "gpus=2;handle.0=15")
    gpus = hw.gpus(nvml_library=NVML)
    assert (len(gpus.visible), gpus.installed[1].problem) == (1, "it has fallen off the bus")
    assert gpus.warnings[0][0] in caplog.text


def test_a_recorded_machine_is_described_and_planned():
    topology = hw.Topology(TWO_SOCKETS, cpus=range(8))
    assert (topology.socket_count, topology.core_count, topology.cpu_count) == (2, 8, 16)
    assert [node.number for node in topology.numa_nodes if node.is_gpu_memory] == [1]
    plan = topology.plan()
    assert [rank.cpus for rank in plan] == [(4, 5), (6, 7), (0, 1), (2, 3)]
    assert (len(plan), plan[1].gpu_address, plan[1].numa_nodes, plan[1].threads) == (
        4,
        "0000:2a:00.0",
        (2,),
        2,
    )
    assert topology.plan(3, "socket")[2].cpus == (0, 1, 2, 3)
    with pytest.raises(StateError, match="recorded topology"):
        plan.apply(0)


def test_bad_requests_raise(tmp_path):
    with pytest.raises(NotFoundError, match="absent"):
        hw.Topology(tmp_path / "absent.xml")
    with pytest.raises(FormatError, match="damaged"):
        hw.Topology(__file__)
    with pytest.raises(InvalidError, match="empty"):
        hw.Topology(cpus=[])
    for ranks in -1, 0, 4097:
        with pytest.raises(InvalidError, match=f"{ranks} ranks"):
            hw.Topology(synthetic="pu:2").plan(ranks)
    with pytest.raises(InvalidError, match='"core"'):
        hw.bind(strategy="core")
    with pytest.raises(InvalidError, match="local rank 2 of 2"):
        hw.bind(2, 2, again=True)


BINDING = """
import os, threading
from rankwise import hw

def masks():
    return {tuple(sorted(os.sched_getaffinity(int(thread)))) for thread in os.listdir("/proc/self/task")}

(original,) = masks()
plan = hw.Topology().plan(2)
for _ in range(3):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
first = hw.bind(0, 2)
assert first.outcome == "bound" and masks() == {first.cpus} == {plan[0].cpus} != {original}
assert hw.bind(1, 2) == first and masks() == {first.cpus}
assert masks() != {hw.bind(1, 2, again=True).cpus} == masks() == {plan[1].cpus}
plan.apply(0)
assert masks() == {first.cpus}
assert hw.bind(strategy="none", again=True).outcome == "unbound" and masks() == {original}
"""


def test_running_threads_are_rebound_as_the_kernel_reports():
    if hw.Topology().plan(2)[0].shares_cores:
        pytest.skip("this needs two cores")
    result = run(sys.executable, "-c", BINDING, env={"RANKWISE_LOG": "debug", "CUDA_VISIBLE_DEVICES": ""})
    assert result.stderr.count(": bound, CPUs") == 3


def test_a_rank_given_without_a_size_counts_one_rank_for_each_gpu():
    program = (
        "from rankwise import hw; print([rank.cpus for rank in hw.Topology().plan(2)]);"
        "print([hw.bind(rank, again=True).cpus for rank in (0, 1)])"
    )
    variables = {"LD_LIBRARY_PATH": NVML.parent, "FAKE_NVML": "gpus=2;domain=0xfffe"}
    planned, bound = run(sys.executable, "-c", program, env=variables).stdout.splitlines()
    assert bound == planned


def test_a_forbidden_binding_is_a_warning():
    if hw.Topology().plan(2)[0].shares_cores:
        pytest.skip("this needs two cores")
    program = "from rankwise import hw; print(hw.bind(0, 2).outcome)"
    result = run(TEST_BIN / "forbid", "sched_setaffinity", sys.executable, "-c", program)
    assert result.stdout == "refused\n"
    assert "allow sched_setaffinity" in result.stderr


def test_the_doctor_finds_what_the_command_does(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "9999")
    report = doctor.examine()
    assert report.data["cpus"] == json.loads(run(BIN / "rankwise", "doctor", "--json").stdout)["cpus"]
    (finding,) = (finding for finding in report.findings if "9999" in finding.message)
    assert (finding.section, finding.severity) == ("cpus", "warning")
    assert finding.remedy in str(report)


def test_the_doctor_compares_the_ranks_of_a_communicator():
    plugin = json.loads(run(BIN / "rankwise", "doctor", "--json").stdout)["mpi"]["mpich"]
    if not plugin:
        pytest.skip("the plug-in for MPICH is not built")
    program = "from rankwise import comm, doctor\nwith comm.Comm() as ranks: print(doctor.examine(ranks))"
    printed = run(*launcher("hydra", 2), sys.executable, "-c", program, env={"RANKWISE_MPI_PLUGIN": plugin})
    assert "ranks 0-1 share cores" in printed.stdout
