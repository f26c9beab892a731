"""A build that lacks something says which package to install."""

import os
import shutil

import pytest

from harness import ROOT, run


def test_cmake_names_every_missing_library_at_once(tmp_path):
    hidden = {"PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": None, "CMAKE_PREFIX_PATH": None}
    result = run("cmake", "-S", ROOT, "-B", tmp_path, "-DRW_MPI_COMPILERS=", env=hidden, check=False)
    assert result.returncode != 0
    assert result.stderr.count("CMake Error") == 1
    named = result.stderr.partition("sudo apt-get install ")[2].splitlines()[0].split()
    libraries = [
        "libhwloc",
        "libjansson",
        "liblzma",
        "libopenblas",
        "libpcre2",
        "libutf8proc",
        "libxxhash",
        "libyaml",
        "libzstd",
        "zlib1g",
    ]
    assert sorted(named) == [f"{library}-dev" for library in libraries]


def test_bootstrap_without_sudo_or_mpi_names_the_packages(tmp_path):
    if os.geteuid() == 0:
        as_user = [shutil.which("unshare"), "--user"]
        if not as_user[0] or run(*as_user, "true", check=False).returncode != 0:
            pytest.skip("root cannot become an ordinary user here, for lack of user namespaces")
    else:
        as_user = []
    for tool in ["bash", "dirname", "uname"]:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    (tmp_path / "dpkg-query").write_text('#!/bin/sh\ncase "$*" in *mpi*) exit 1 ;; esac\necho installed\n')
    (tmp_path / "dpkg-query").chmod(0o755)
    result = run(*as_user, ROOT / "scripts" / "bootstrap", env={"PATH": tmp_path}, check=False)
    assert result.returncode == 1
    assert result.stderr.endswith("ask an administrator to run: apt-get install libopenmpi-dev openmpi-bin\n")
