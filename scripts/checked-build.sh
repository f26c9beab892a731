# shellcheck shell=bash disable=SC2154
# Sourced after common.sh, and run after scripts/bootstrap --tests.

# checked_build NAME COMPILER SANITIZERS FLAGS TARGET...: builds the targets in build/checks/NAME, warnings as errors.
checked_build() {
    local folder=$build/checks/$1 left_out=()
    # The emulated kernels are never sanitized, so gcc would only build and run them as the main build has.
    [[ $2 != gcc ]] || left_out=(-DAARCH64_CC= -DSIMDE_INCLUDE_DIR=)
    install_packages "${sanitizer_packages[@]}"
    cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER="$2" \
        -DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_BUILD_TYPE=Checked -DCMAKE_C_FLAGS="-O1 $4" \
        -DRW_SANITIZE="$3" -DRW_WERROR=ON -DRW_BUILD_TESTS=ON -DRW_BUILD_BENCH=OFF "${left_out[@]}" >/dev/null
    # With relative paths, ccache serves one clone from the builds of another.
    CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 cmake --build "$folder" --parallel "$(nproc)" \
        --target "${@:5}" -- --quiet -k 0 >&2
}
