# shellcheck shell=bash
# Sourced after common.sh: runs the stages of a long check, and reports the time that each took.

stage_times=$(mktemp)
trap 'rm "$stage_times"' EXIT

# stage COMMAND...: runs it, and notes its time and outcome for report_stages. It may run in the background.
stage() {
    local start=$SECONDS outcome=passed
    echo "== $*"
    "$@" || outcome=FAILED
    printf '%5d s  %s  %s\n' $((SECONDS - start)) $outcome "$*" >>"$stage_times"
}

# Lists the stages so far, and exits if one has failed.
report_stages() {
    echo "== ${0##*/}: $SECONDS s in all"
    cat "$stage_times"
    ! any_stage_failed || die "a stage failed"
}

any_stage_failed() {
    grep -q '^ *[0-9]* s  FAILED' "$stage_times"
}
