# shellcheck shell=bash
# Sourced by the other scripts: where things are, and how packages are installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${RANKWISE_BUILD_DIR:-$root/build}
venv=${RANKWISE_VENV:-$root/.venv}
export root build venv

# shellcheck disable=SC2034 # The scripts that need them install them.
lint_packages=(clang-format clang-tidy shellcheck) sanitizer_packages=(clang libclang-rt-dev llvm g++ ccache)

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Runs as root. Debian starts and enables a package's daemon on installing it. A policy-rc.d that refuses
# prevents the first, and the second is undone. The tests start daemons of their own.
apt_install_without_daemons() {
    local policy=/usr/sbin/policy-rc.d name
    if [[ " $* " =~ \ (munge|slurmctld|slurmd)\  ]]; then
        if [[ -e $policy ]] && ! grep -q rankwise "$policy"; then
            mv "$policy" "$policy.before-rankwise" || return
        fi
        # shellcheck disable=SC2064 # The name is local, so it has to be expanded now.
        trap "rm -f $policy; [[ ! -e $policy.before-rankwise ]] || mv $policy.before-rankwise $policy" EXIT
        printf '#!/bin/sh\nexit 101 # Only while rankwise installs packages.\n' >"$policy" && chmod 755 "$policy" || return
    fi
    apt-get update -qq || echo "Going on with the package lists at hand"
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    local status=$?
    for name in munge slurmctld slurmd; do
        [[ " $* " == *" $name "* ]] || continue
        if [[ -e /etc/init.d/$name ]]; then update-rc.d "$name" disable; fi
        rm -f /etc/systemd/system/*.wants/"$name".service
    done
    return "$status"
}

# Installs those of the named Debian packages that are missing: as root, through sudo, or by asking.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "${0##*/}: not a Debian system; if the build fails, install the equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local remedy="ask an administrator to run: apt-get install ${missing[*]}"
    if ((EUID != 0)); then
        { command -v sudo >/dev/null && sudo true; } || die "packages are missing; $remedy"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" bash -c "$(declare -f apt_install_without_daemons); apt_install_without_daemons \"\$@\"" \
        bash "${missing[@]}" >&2 || die "the installation failed; $remedy"
}

# Installs a requirements file into the virtual environment, unless it has been already.
install_requirements() {
    local stamp=$venv/installed-${1##*/}
    cmp -s "$1" "$stamp" && return
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            die "the tests need Python 3.11 or later; put one first on PATH as python3"
        python3 -m venv "$venv"
    fi
    echo "Installing ${1#"$root"/} into $venv" >&2
    # uv links the files from its cache, so a second checkout downloads and unpacks nothing.
    "$venv/bin/pip" install --quiet uv >&2
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode --requirement "$1" >&2
    cp "$1" "$stamp"
}

# Installs conda-forge's Open MPI 5, which Debian 12 lacks, for the tests alone. They skip without it.
install_open_mpi_5() {
    local prefix
    prefix=$(realpath "$venv")/openmpi-5
    [[ -x $prefix/bin/mpirun ]] && return
    if command -v micromamba >/dev/null; then
        echo "Installing Open MPI 5 into $prefix" >&2
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'openmpi=5' >&2 && return
    fi
    echo "${0##*/}: going on without Open MPI 5, which needs micromamba and conda-forge; its test will skip" >&2
}
