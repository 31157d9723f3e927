# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# shellcheck shell=sh disable=SC1091
# Reads the job's login scripts, and prints each variable that they may set: its name on one line, its value on the next.
[ -r /etc/profile.d/gresgen-torque.sh ] && . /etc/profile.d/gresgen-torque.sh
[ -r /etc/profile.d/zz-gresgen-pbsdsh.sh ] && . /etc/profile.d/zz-gresgen-pbsdsh.sh
[ -n "${GRESGEN_TORQUE_JOB-}" ] || exit 0
for name in CUDA_DEVICE_ORDER CUDA_VISIBLE_DEVICES GRESGEN_TORQUE_GIVEN GRESGEN_TORQUE_GPUS GRESGEN_TORQUE_JOB PATH PBS_O_PATH; do
    # tcsh drops an empty line.
    if value=$(command -p printenv "$name") && [ -n "$value" ]; then printf '%s\n' "$name" "$value"; fi
done
