# shellcheck shell=bash
# Sourced by the other scripts: where things are, and how packages are installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${RANKWISE_BUILD_DIR:-$root/build}
venv=${RANKWISE_VENV:-$root/.venv}
export root build venv

die() {
    echo "${0##*/}: $*" >&2
    exit 1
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
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local remedy="ask an administrator to run: apt-get install ${missing[*]}"
    if ((EUID != 0)); then
        { command -v sudo >/dev/null && sudo true; } || die "packages are missing; $remedy"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2 || echo "${0##*/}: going on with the package lists at hand" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        "${missing[@]}" >&2 || die "the installation failed; $remedy"
}

# Installs a requirements file into the virtual environment, unless it has been already.
install_requirements() {
    local stamp=$venv/installed-${1##*/}
    cmp -s "$1" "$stamp" && return
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    echo "Installing ${1#"$root"/} into $venv" >&2
    "$venv/bin/pip" install --quiet --requirement "$1" >&2
    cp "$1" "$stamp"
}
