"""pip install from a wheel, an sdist and a git URL, each into a clean environment outside the checkout.

Nothing is downloaded: the environments borrow NumPy, the build back end and PyTorch from this one.
"""

import email
import functools
import importlib.util
import json
import re
import shutil
import signal
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

import rankwise as rw
from harness import BUILD, ROOT, launcher, run, started
from trainer import STOPPED, digest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
pytest.importorskip("build")
BACKEND = "scikit_build_core", "auditwheel", "wheel"
for package in BACKEND:
    pytest.importorskip(package)

BUILD_TIMEOUT_S = 1500
SITE = Path(sysconfig.get_path("purelib"))
CLEAN = {"PYTHONPATH": None, "RANKWISE_PLUGIN_DIR": None}
BUNDLED = ["bz2", "hwloc", "jansson", "lzma", "pcre2-8", "utf8proc", "xxhash", "yaml", "z", "zstd"]
C_LIBRARY = re.compile(r"(libc|libm|libdl|libpthread|librt|ld-linux[\w-]*)\.so\.\d+")


def link_packages(folder, *names):
    """A folder for sys.path with only these of our packages, and their metadata and libraries."""
    folder.mkdir()
    for name in names:
        for path in Path(importlib.util.find_spec(name).origin).parents[1].glob(f"{name}*"):
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def building(work):
    """The variables for a build. With ccache, these builds and CI's own compile each file once between them."""
    (work / "tmp").mkdir()
    variables = {**CLEAN, "TMPDIR": work / "tmp", "SKBUILD_BUILD_DIR": "build"}
    # ccache shares an object only between builds with the same flags, whose compilers have the same name.
    settings = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    variables["CC"] = settings["CMAKE_C_COMPILER"]
    variables["SKBUILD_CMAKE_DEFINE"] = f"RW_WERROR={settings['RW_WERROR']}"
    if shutil.which("ccache"):
        variables |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": work, "CCACHE_NOHASHDIR": 1}
    return variables


@pytest.fixture(scope="module")
def repository(work):
    """The working tree as it is now, committed to a repository of its own."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT, check=False)
    if listed.returncode != 0:
        pytest.skip("this is not a git checkout")
    copy = work / "repository"
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in [["init"], ["add", "."], [*identity, "commit", "--message=Test"]]:
        run("git", *words, cwd=copy)
    (copy / "notes.txt").write_text("Left lying about, and not for the sdist.")
    return copy


@pytest.fixture(scope="module")
def dist(work, repository, building):
    """The sdist, and the wheel that is built from it."""
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", work / "dist", repository]
    run(*command, env=building, timeout=BUILD_TIMEOUT_S)
    return {"wheel": next(work.glob("dist/*.whl")), "sdist": next(work.glob("dist/*.tar.gz"))}


@pytest.fixture(scope="module")
def install(work, repository, dist, building):
    backend = link_packages(work / "backend", *BACKEND, "elftools", "packaging", "pathspec")
    numpy = link_packages(work / "numpy", "numpy")

    @functools.cache
    def into_new_environment(source, name):
        venv = work / name
        run(sys.executable, "-m", "venv", "--without-pip", venv)
        (next(venv.glob("lib/python*/site-packages")) / "lent.pth").write_text(f"{numpy}\n")
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-index"]
        what = f"git+file://{repository}" if source == "git" else dist[source]
        # The wheel has shown that the GPU kernels build, and no cache speeds them up.
        variables = {**building, "PYTHONPATH": backend}
        variables["SKBUILD_CMAKE_DEFINE"] += ";RW_CUDA=OFF"
        run(*pip, "--no-cache-dir", "--no-build-isolation", what, env=variables, timeout=BUILD_TIMEOUT_S)
        return venv

    return into_new_environment


@pytest.fixture(scope="module")
def venv(install):
    return install("wheel", "for-inspection")


def test_the_sdist_holds_what_a_wheel_needs_and_no_more(dist):
    with tarfile.open(dist["sdist"]) as archive:
        top = {name.split("/")[1] for name in archive.getnames()}
    files = {"CMakeLists.txt", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert top == files | {"cli", "cmake", "include", "plugins", "python", "src"}


def test_the_wheel_has_the_manylinux_tag_that_auditwheel_gives_it(dist):
    audit = json.loads(run(sys.executable, "-m", "auditwheel", "show", "--json", dist["wheel"]).stdout)
    tag = audit["overall_tag"]
    assert (tag.startswith("manylinux_2_"), audit["external_libs"]) == (True, {})
    assert dist["wheel"].name == f"rankwise-{rw.__version__}-cp311-abi3-{tag}.whl"
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        info = email.message_from_bytes(wheel.read(f"rankwise-{rw.__version__}.dist-info/WHEEL"))
    assert info.get_all("Tag") == [f"cp311-abi3-{tag}"]


def test_the_wheel_has_one_abi3_extension_its_metadata_and_every_licence(dist):
    info = f"rankwise-{rw.__version__}.dist-info"
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        names = wheel.namelist()
        metadata = email.message_from_bytes(wheel.read(f"{info}/METADATA"))
        for library in BUNDLED:
            licences = [name for name in names if name.startswith(f"{info}/licenses/lib{library}/")]
            assert any(b"copyright" in wheel.read(name).lower() for name in licences), library
    assert [name for name in names if name.endswith(".so") and "/mpi-" not in name] == [
        "rankwise/_core.abi3.so"
    ]
    assert {"rankwise/py.typed", "rankwise/_core/__init__.pyi", f"{info}/licenses/LICENSE"} <= set(names)
    assert not [name for name in names if name.endswith((".a", ".h", ".pyc"))]
    assert metadata["License-Expression"] == "Apache-2.0"
    assert [need for need in metadata.get_all("Requires-Dist") if "extra" not in need] == ["numpy>=1.24"]


def test_the_binaries_need_only_the_c_library_and_share_no_other_symbol(venv):
    extension = next(venv.rglob("_core.abi3.so"))
    for binary in [extension, venv / "bin" / "rankwise"]:
        section = run("readelf", "--dynamic", binary).stdout
        assert all(map(C_LIBRARY.fullmatch, re.findall(r"NEEDED.*\[(.*)\]", section))), section
        assert not re.search("RPATH|RUNPATH|TEXTREL", section)
    symbols = ["nm", "--dynamic", "--format=just-symbols", extension]
    assert run(*symbols, "--defined-only").stdout.split() == ["PyInit__core"]
    wanted = run(*symbols, "--undefined-only").stdout.split()
    assert [name for name in wanted if not re.match(r"_?Py|_ITM_|__gmon|.*@GLIBC", name)] == []


@pytest.mark.parametrize("first", ["rankwise", "hwloc"])
def test_another_hwloc_in_the_process_is_left_alone(venv, first):
    script = Path(__file__).with_name("two_hwlocs.py")
    run(venv / "bin" / "python", script, first, ROOT / "tests/hw/two-sockets.xml", env=CLEAN)


def test_an_incompatible_hwloc_is_never_called(venv, tmp_path):
    (tmp_path / "trap.c").write_text("void hwloc_topology_init(void) { __builtin_trap(); }\n")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libhwloc.so.15", "trap.c", "-o", "trap.so", cwd=tmp_path)
    trapped = {**CLEAN, "LD_PRELOAD": tmp_path / "trap.so"}
    use = "import rankwise.hw; rankwise.hw.Topology()"
    run(venv / "bin" / "python", "-c", use, env=trapped)
    run(venv / "bin" / "rankwise", "plan", env=trapped)
    # The checkout's own build links the machine's hwloc, so it shows that the trap works.
    assert run(sys.executable, "-c", use, env={"LD_PRELOAD": tmp_path / "trap.so"}, check=False).returncode


@pytest.mark.parametrize(("kind", "family"), [("openmpi", "openmpi"), ("hydra", "mpich")])
def test_the_package_and_the_command_run_under_mpi(venv, kind, family):
    if not (BUILD / "lib" / "rankwise" / f"mpi-{family}.so").exists():
        pytest.skip(f"the plug-in for {family} is not built")
    use = "import rankwise as rw\nwith rw.Comm() as comm: rw.hw.Topology(); assert comm.size == 2"
    run(*launcher(kind, 2), venv / "bin" / "python", "-c", use, env=CLEAN)
    report = run(*launcher(kind, 2), venv / "bin" / "rankwise", "doctor", env=CLEAN).stdout
    assert f"{venv}/lib/rankwise/mpi-{family}.so" in report


def test_the_plug_ins_neither_link_mpi_nor_need_its_symbols(venv):
    plugins = list(venv.rglob("mpi-*.so"))
    assert {path.name for path in plugins} == {path.name for path in BUILD.glob("lib/rankwise/mpi-*.so")}
    for plugin in plugins:
        assert "mpi" not in run("nm", "--dynamic", "--undefined-only", plugin).stdout.lower()
        section = run("readelf", "--dynamic", plugin).stdout
        assert all(map(C_LIBRARY.fullmatch, re.findall(r"NEEDED.*\[(.*)\]", section))), section


@pytest.mark.parametrize(
    ("library", "complaint"),
    [
        ("/absent/libmpi.so", "cannot open MPI; load its module.*/absent/libmpi.so"),
        ("libm.so.6", "lacks MPI_"),
    ],
)
def test_a_missing_or_wrong_mpi_library_is_named(venv, library, complaint):
    if not (BUILD / "lib" / "rankwise" / "mpi-mpich.so").exists():
        pytest.skip("the plug-in for mpich is not built")
    place = {"RANK": 0, "WORLD_SIZE": 2, "RANKWISE_MPI_PLUGIN": "mpich", "RANKWISE_MPI_LIBRARY": library}
    result = run(
        venv / "bin" / "python", "-c", "import rankwise; rankwise.Comm()", env=CLEAN | place, check=False
    )
    assert re.search(complaint, result.stderr), result.stderr


def test_the_same_wheel_opens_the_open_mpi_5_of_its_environment(install):
    prefix = Path(sys.prefix).resolve() / "openmpi-5"
    if not (prefix / "bin" / "mpirun").exists():
        pytest.skip("Open MPI 5 is not installed; scripts/bootstrap --all installs it if there is micromamba")
    # Open MPI 5 keeps to loopback only where there is nothing else.
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if run(*alone, "true", check=False).returncode != 0:
        pytest.skip("a network namespace cannot be made here")
    venv = install("wheel", "with-open-mpi-5")
    for library in prefix.glob("lib/*.so*"):
        (venv / "lib" / library.name).symlink_to(library)
    use = f"""
import rankwise as rw
with rw.Comm() as comm:
    assert comm.size == 2 and "{prefix}/lib/libmpi.so" in open("/proc/self/maps").read()
"""
    mpirun = [prefix / "bin" / "mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
    run(*alone, *mpirun, "--mca", "btl", "self,sm", "-n", 2, venv / "bin" / "python", "-c", use, env=CLEAN)


def lend_everything(venv):
    (next(venv.glob("lib/python*/site-packages")) / "torch.pth").write_text(f"{SITE}\n")


def example(python, folder, words, *options, ranks=1, check=True):
    """Runs a copy of an example, so that nothing of the checkout is on its path."""
    folder.mkdir(exist_ok=True)
    script = shutil.copy(ROOT / "examples" / words[0], folder)
    launch = [python, *launcher("fork", ranks)[1:]] if ranks > 1 else []
    variables = CLEAN if python != sys.executable else None
    return run(*launch, python, script, *words[1:], *options, env=variables, cwd=folder, check=check)


def gpt2(python, folder, *options, **how):
    small = [
        "--hidden-size=16",
        "--num-layers=1",
        "--seq-length=8",
        "--global-batch-size=4",
        "--train-iters=4",
    ]
    words = ["pytorch/gpt2.py", f"--data={ROOT / 'LICENSE'}", "--run-dir=run", "--shard", *small]
    return example(python, folder, words, *options, **how)


@pytest.fixture(scope="module")
def uninterrupted(work):
    pytest.importorskip("transformers")
    return digest(gpt2(sys.executable, work / "uninterrupted"))


# The wheel is built from the sdist. Each of the other routes builds the library again.
@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("sdist", "git"))]
)
def test_it_imports_without_torch_and_with_it_trains_stops_and_resumes(
    install, uninterrupted, tmp_path, source
):
    venv = install(source, source)
    python, command = venv / "bin" / "python", venv / "bin" / "rankwise"
    probe = (
        "import importlib.util as u, rankwise as rw; print(rw.__file__, rw.__version__, u.find_spec('torch'))"
    )
    file, version, torch = run(python, "-c", probe, env=CLEAN, cwd=tmp_path).stdout.split()
    assert (Path(file).is_relative_to(venv), version, torch) == (True, rw.__version__, "None")
    assert run(command, "--version").stdout == f"rankwise {rw.__version__}\n"
    assert (venv / "share/man/man1/rankwise.1").exists()

    lend_everything(venv)
    assert gpt2(python, tmp_path, "--exit-interval=3", check=False).returncode == STOPPED
    assert "stopped" in run(command, "status", tmp_path / "run").stdout
    assert digest(gpt2(python, tmp_path, ranks=2)) == uninterrupted


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_trainer_example_trains_stops_and_resumes(install, tmp_path, source):
    pytest.importorskip("peft")
    hub = pytest.importorskip("huggingface_hub")
    try:
        model = hub.snapshot_download(
            "distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    venv = install(source, source)
    lend_everything(venv)
    python = venv / "bin" / "python"
    task = [
        f"--data={ROOT / 'LICENSE'}",
        f"--model={model}",
        "--layers=1",
        "--seq_length=8",
        "--global_batch_size=4",
    ]
    # The run's length is settled only once the signal has stopped it, so the learning rate must not depend on it.
    task += ["--lr_scheduler_type=constant", "--logging_steps=1", "--disable_tqdm=true", "--output_dir=out"]

    script = shutil.copy(ROOT / "examples/trainer/lora.py", tmp_path)
    endless = [python, "-u", script, *task, "--max_steps=1000000"]
    with started(*endless, env=CLEAN, cwd=tmp_path) as job:
        assert any("loss" in line for line in job.stdout), job.stderr.read()
        job.send_signal(signal.SIGTERM)
        job.communicate()
    assert job.returncode == STOPPED
    steps = 2 + max(int(path.name.partition("-")[2]) for path in tmp_path.glob("out/checkpoint-*"))

    words = ["trainer/lora.py", *task, f"--max_steps={steps}"]
    resumed, whole = example(python, tmp_path, words, ranks=2), example(python, tmp_path / "whole", words)
    assert resumed.stdout.count("'loss'") == 2
    (last,) = re.findall(rf"step {steps}, digest \w{{16}}", whole.stdout)
    assert last in resumed.stdout
