# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# shellcheck shell=sh
# In a Torque job with GPUs, puts gresgen's pbsdsh first in PATH. The name sorts after torque.sh, which does so for Torque's.
if [ -n "${GRESGEN_TORQUE_JOB-}" ] && [ "${PATH%%:*}" != /usr/local/libexec/gresgen-torque ]; then
    PATH=/usr/local/libexec/gresgen-torque:$PATH
fi
