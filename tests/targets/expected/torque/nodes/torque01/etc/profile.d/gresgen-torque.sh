# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# shellcheck shell=sh
# In a Torque job, turns the GPU numbers in $PBS_GPUFILE into the CUDA_VISIBLE_DEVICES of those very cards.

gresgen_torque_gpus() {
    # "GPU N" is a minor in 6.0.4 and from 6.1.2, and an NVML index in the other releases.
    set -- "${PBS_VERSION-}"
    case $1. in
        TORQUE-[1-5].* | TORQUE-6.0.[0-3][!0-9]* | TORQUE-6.1.[01][!0-9]*) set -- 2 ;;
        *) set -- 1 ;;
    esac
    # The table is gresgen's own: minor:NVML index:value for each GPU, in PCI order.
    awk -v node='torque01' -v column="$1" -v table='2:0:0 3:1:1 0:2:2 1:3:3 4:4:4 5:5:5 6:6:6 7:7:7' '
        match($1, /-gpu[0-9]+$/) {
            host = tolower(substr($1, 1, RSTART - 1))
            number = substr($1, RSTART + 4) + 0
            if (host == node) exact[number] = ++exacts
            else if (index(host, node ".") == 1 || index(node, host ".") == 1) qualified[number] = ++others
        }
        END {
            if (!exacts) for (number in qualified) exact[number] = 1
            count = split(table, rows, " ")
            for (row = 1; row <= count; row++) {
                split(rows[row], fields, ":")
                if (fields[column] in exact) {
                    devices = devices separator fields[3]
                    separator = ","
                    delete exact[fields[column]]
                }
            }
            for (number in exact) exit 1
            if (separator == "") exit 1
            print devices
        }' "$PBS_GPUFILE"
}

# Once for each task that Torque starts, so that a later login shell does not undo a rank's own choice.
if [ -s "${PBS_GPUFILE-}" ] && [ "${GRESGEN_TORQUE_JOB-}" != "torque01:$PBS_GPUFILE:${PBS_TASKNUM-}" ]; then
    export GRESGEN_TORQUE_JOB="torque01:$PBS_GPUFILE:${PBS_TASKNUM-}"
    if gresgen_devices=$(gresgen_torque_gpus); then
        export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="$gresgen_devices"
    else
        echo "gresgen: $PBS_GPUFILE names no GPU of torque01, or an unknown one; CUDA_VISIBLE_DEVICES is left alone" >&2
    fi
    unset gresgen_devices
fi
unset -f gresgen_torque_gpus
