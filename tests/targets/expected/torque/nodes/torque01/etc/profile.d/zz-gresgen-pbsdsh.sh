# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# shellcheck shell=sh
# In a Torque job with GPUs, makes `pbsdsh` mean gresgen's. The name sorts after torque.sh, which puts Torque's in PATH.
if [ -n "${GRESGEN_TORQUE_JOB-}" ]; then
    [ "${PATH%%:*}" = /usr/local/libexec/gresgen-torque ] || PATH=/usr/local/libexec/gresgen-torque:$PATH
    # Many job scripts set PATH to this.
    case ${PBS_O_PATH-} in
        "" | /usr/local/libexec/gresgen-torque:*) ;;
        *) PBS_O_PATH=/usr/local/libexec/gresgen-torque:$PBS_O_PATH ;;
    esac
    # A function outlives any other change of PATH, but only bash hands one on to a job's script.
    # shellcheck disable=SC3028,SC3044,SC3045
    if [ -n "${BASH_VERSION-}" ] && ! declare -F pbsdsh >/dev/null; then
        # Other shells cannot parse this form, which is safe from an alias of that name.
        eval 'function pbsdsh {
            if [ -x /usr/local/libexec/gresgen-torque/pbsdsh ]; then
                GRESGEN_TORQUE_SUBSHELL=$((BASHPID != $$)) /usr/local/libexec/gresgen-torque/pbsdsh "$@"
            else
                command pbsdsh "$@"
            fi
        }'
        export -f pbsdsh
    fi
fi
