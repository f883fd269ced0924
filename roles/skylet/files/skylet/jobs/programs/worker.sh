# shellcheck shell=bash
# Ray starts each worker of a job through bash, which reads this first as BASH_ENV.
muster_changes=$(python3 -I -S "${BASH_SOURCE[0]%.sh}.py" "$PPID") || exit
eval "$muster_changes"
