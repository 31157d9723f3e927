# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# shellcheck shell=sh disable=SC2016
# In a Torque job, turns Torque's GPU numbers into the CUDA_VISIBLE_DEVICES of those very cards.

gresgen_torque_gpus() {
    # "GPU N" is a minor in 6.0.4 and from 6.1.2, and an NVML index in the other releases.
    set -- "${PBS_VERSION-}"
    case $1. in
        TORQUE-[1-5].* | TORQUE-6.0.[0-3][!0-9]* | TORQUE-6.1.[01][!0-9]*) set -- 2 ;;
        *) set -- 1 ;;
    esac
    # The table is gresgen's own: minor:NVML index:value for each GPU, in PCI order.
    printf '%s\n' "$gresgen_gpus" | command -p awk -v RS=' ' -v node='torque01' -v column="$1" -v table='2:0:0 3:1:1 0:2:2 1:3:3 4:4:4 5:5:5 6:6:6 7:7:7' '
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
                    own[fields[3]] = own[row - 1] = 1
                    cards++
                    delete exact[fields[column]]
                }
            }
            for (number in exact) exit 1
            # A job may hand a task some of these cards. What the hook gave it on another node is no such choice.
            choice = ENVIRON["CUDA_VISIBLE_DEVICES"]
            count = split(choice, chosen, ",")
            is_choice = count && count < cards && choice != ENVIRON["GRESGEN_TORQUE_GIVEN"]
            for (place in chosen) if (!(chosen[place] in own)) is_choice = 0
            print is_choice ? choice : devices
        }'
}

# Only a job's first node has its GPU file, so the lines travel in a variable. `qsub -V` may bring another job's.
case ${PBS_GPUFILE-} in
    */"${PBS_JOBID-}gpu") gresgen_file=$PBS_GPUFILE ;;
    *) gresgen_file= ;;
esac
if [ -s "$gresgen_file" ]; then
    gresgen_gpus="${PBS_JOBID-}: $(command -p tr '\n' ' ' <"$gresgen_file")"
else
    case ${GRESGEN_TORQUE_GPUS-}/${PBS_JOBID:+${CUDA_VISIBLE_DEVICES-}} in
        "${PBS_JOBID-}: "*) gresgen_gpus=$GRESGEN_TORQUE_GPUS ;;
        */ | */*[!0-9,]*) gresgen_gpus= ;;
        # A task that brought nothing along has Torque's own numbers for this node.
        *) gresgen_gpus="$PBS_JOBID: $(echo ",$CUDA_VISIBLE_DEVICES" | command -p sed 's/,/ torque01-gpu/g')" ;;
    esac
fi

# Once a job and node, so that a later login shell does not undo a rank's own choice.
# Running jobs carry this mark through an upgrade, so its form must stay.
gresgen_mark="torque01:${gresgen_file:-${PBS_JOBID-}}"
if [ -n "$gresgen_gpus" ] && [ "${GRESGEN_TORQUE_JOB-}" != "$gresgen_mark" ]; then
    gresgen_devices=$(gresgen_torque_gpus) || gresgen_devices=unknown
    if [ -n "${gresgen_devices#unknown}" ]; then
        export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="$gresgen_devices"
    # On a node where the job has no GPU, Torque gives it none either.
    elif [ -n "$gresgen_devices${CUDA_VISIBLE_DEVICES-}" ]; then
        echo "gresgen: this job has no GPU of torque01, or an unknown one; CUDA_VISIBLE_DEVICES is left alone" >&2
    fi
    export GRESGEN_TORQUE_GIVEN="${CUDA_VISIBLE_DEVICES-}" GRESGEN_TORQUE_JOB="$gresgen_mark"
    # Linux starts no program that has a variable of 128 KiB.
    [ "${#gresgen_gpus}" -lt 100000 ] || gresgen_gpus="${PBS_JOBID-}: "
    export GRESGEN_TORQUE_GPUS="$gresgen_gpus"
fi
unset gresgen_devices gresgen_file gresgen_gpus gresgen_mark
unset -f gresgen_torque_gpus
