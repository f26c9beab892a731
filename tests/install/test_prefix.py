"""What `cmake --install` gives, after the prefix has been moved, to programs outside the checkout."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import rankwise as rw
import trainer
from harness import BIN, BUILD, MPI_LAUNCHERS, ROOT, launcher, run

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
LANGUAGES = {"c": ["-xc", "-std=c11"], "cpp": ["-xc++", "-std=c++17"]}
COMPILERS = {"c": "cc", "cpp": "c++"}
ALONE = f"{rw.__version__} on 1\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if re.search(r"^RW_SANITIZE:STRING=.", (BUILD / "CMakeCache.txt").read_text(), re.M):
        pytest.skip("a build with sanitizers is not for installing")
    folder = tmp_path_factory.mktemp("prefix")
    # Everything is in this component. Naming it leaves the manifest of the user's own installation alone.
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--component", "Unspecified")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def lib(prefix):
    return next(prefix.rglob("librankwise.so")).parent


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parent / "consumer", tmp_path / "project")


def pkg_config(lib, *options):
    # No other .pc file is in sight, as on a machine without the dependencies' development packages.
    variables = {"PKG_CONFIG_LIBDIR": lib / "pkgconfig", "PKG_CONFIG_PATH": None}
    return shlex.split(run("pkg-config", *options, "rankwise", env=variables).stdout)


def dynamic_section(path):
    return run("readelf", "--dynamic", path).stdout


def skip_without_plugin(lib, kind):
    name = f"mpi-{'mpich' if kind == 'hydra' else kind}.so"
    if not (BUILD / "lib" / "rankwise" / name).exists():
        pytest.skip(f"{name} is not built")
    assert (lib / "rankwise" / name).exists()


def test_nothing_names_the_checkout_or_the_first_prefix(prefix, lib):
    texts = [path.read_text() for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]]
    texts += [
        dynamic_section(path).replace(str(path), "") for path in [*prefix.glob("bin/*"), *lib.rglob("*.so")]
    ]
    for text in texts:
        assert not any(str(place) in text for place in [ROOT, BUILD, prefix.with_name("first")])


def test_every_file_gives_one_version(prefix, lib):
    assert pkg_config(lib, "--modversion") == [rw.__version__]
    assert (lib / "librankwise.so").resolve().name == f"librankwise.so.{rw.__version__}"
    assert f"[librankwise.so.{rw.__version__.partition('.')[0]}]" in dynamic_section(lib / "librankwise.so")
    assert run(prefix / "bin" / "rankwise", "--version").stdout == f"rankwise {rw.__version__}\n"
    assert f'"rankwise {rw.__version__}"' in (prefix / "share/man/man1/rankwise.1").read_text()


def test_the_library_exports_what_the_headers_declare_under_a_version(prefix, lib):
    headers = "".join(path.read_text() for path in prefix.glob("include/rankwise/*.h"))
    declared = set(re.findall(r"^RW_API [^;(]*?\b(rw_\w+)\(", headers, re.M))
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", lib / "librankwise.so").stdout
    exported = dict(symbol.split("@@") for symbol in symbols.split() if not symbol.startswith("RANKWISE_"))
    assert set(exported) == declared
    assert all(version.startswith("RANKWISE_") for version in exported.values())


def test_the_static_library_defines_only_names_of_its_own(lib):
    symbols = run("nm", "--extern-only", "--defined-only", "--format=just-symbols", lib / "librankwise.a")
    assert {name.partition("_")[0] for name in symbols.stdout.split() if not name.endswith(":")} == {
        "rw",
        "rwi",
    }


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_each_header_compiles_alone_and_so_do_its_initialisers(prefix, tmp_path, compiler, language):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    initialisers = []
    for header in prefix.glob("include/rankwise/*.h"):
        macros = re.findall(r"^#define (RW_\w+_INIT)\b", header.read_text(), re.M)
        uses = [f"{macro.removesuffix('_INIT').lower()} use_{macro} = {macro};\n" for macro in macros]
        (tmp_path / f"{header.stem}.c").write_text("".join([f"#include <rankwise/{header.name}>\n", *uses]))
        initialisers += macros
    assert "RW_RUN_SETUP_INIT" in initialisers
    run(
        compiler, *LANGUAGES[language], *STRICT, "-fsyntax-only", f"-I{prefix}/include", *tmp_path.glob("*.c")
    )


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_program_builds_with_pkg_config(lib, project, language):
    compile_it = [COMPILERS[language], LANGUAGES[language][1], *STRICT, "-c", f"main.{language}"]
    run(*compile_it, *pkg_config(lib, "--cflags"), cwd=project)
    link = [COMPILERS[language], "main.o", "-o"]

    run(*link, "shared", *pkg_config(lib, "--libs"), f"-Wl,-rpath,{lib}", cwd=project)
    assert "librankwise" in dynamic_section(project / "shared")
    assert run(project / "shared").stdout == ALONE

    flags = [flag.replace("-lrankwise", "-l:librankwise.a") for flag in pkg_config(lib, "--static", "--libs")]
    run(*link, "static", *flags, cwd=project)
    assert "librankwise" not in dynamic_section(project / "static")
    assert run(project / "static").stdout == ALONE


@pytest.mark.slow
def test_programs_build_with_find_package(prefix, lib, project):
    build = project / "build"
    configure = ["cmake", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "compatible" in run(*configure, "-DWANTED_VERSION=99", check=False).stderr
    run(*configure, f"-DWANTED_VERSION={rw.__version__}")
    run("cmake", "--build", build)
    for name in ["c_rankwise", "c_static", "cpp_rankwise", "cpp_static"]:
        assert run(build / name).stdout == ALONE
        assert ("librankwise" in dynamic_section(build / name)) == name.endswith("rankwise")

    skip_without_plugin(lib, "hydra")
    on_two = f"{rw.__version__} on 2\n" * 2
    assert run(*launcher("hydra", 2), build / "cpp_rankwise").stdout == on_two
    plugins = {"RANKWISE_PLUGIN_DIR": lib / "rankwise"}
    assert run(*launcher("hydra", 2), build / "c_static", env=plugins).stdout == on_two


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_the_trainer_runs_on_two_ranks(prefix, lib, tmp_path, kind):
    skip_without_plugin(lib, kind)
    program = prefix / "bin" / "rankwise-train"
    loaded = re.search(r"librankwise\S* => (\S+)", run("ldd", program).stdout)[1]
    assert Path(loaded).parent.resolve() == lib
    words = [program if word == BIN / program.name else word for word in trainer.command("two", kind, 2)]
    assert trainer.digest(run(*words, cwd=tmp_path)) == trainer.digest(trainer.train(tmp_path / "one"))


def test_the_command_finds_the_plug_ins_beside_it(prefix, lib):
    skip_without_plugin(lib, "openmpi")
    report = run(prefix / "bin" / "rankwise", "doctor", "--json").stdout
    assert json.dumps(str(lib / "rankwise" / "mpi-openmpi.so")) in report


def test_the_man_page_shows_every_line_of_help(prefix):
    if not shutil.which("groff"):
        pytest.skip("groff-base is not installed")
    page = run(
        "groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=120n", prefix / "share/man/man1/rankwise.1"
    )
    assert page.stderr == ""
    for command in (ROOT / "cli" / "commands").glob("*.c"):
        for line in run(BIN / "rankwise", command.stem, "--help").stdout.splitlines():
            assert line in page.stdout
