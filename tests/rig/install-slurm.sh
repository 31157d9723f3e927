#!/bin/bash
# Put Debian's Slurm releases into chroots for the rig. Needs root and debootstrap.
# Usage: install-slurm.sh 20.11 22.05 24.11 newest
set -euo pipefail

rig_dir=${GRESGEN_RIG_DIR:-$HOME/.cache/gresgen-rig}
# shellcheck disable=SC2016  # apt expands these, not the shell
mirror=${GRESGEN_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
declare -A suites=([20.11]=bullseye [22.05]=bookworm [24.11]=trixie [newest]=sid)

install_release() {
    local root=$rig_dir/$1 suite=${suites[$1]}
    [ -e "$root/.ready" ] && return
    rm -rf "$root"
    mkdir -p "$root"
    # A private mount namespace, so that an interrupted run leaves nothing mounted.
    unshare --mount debootstrap --variant=minbase --components=main,contrib \
        --include=slurmd,slurmctld,slurm-client,munge \
        "$suite" "$root" "$mirror" >"$root.log" 2>&1 || { tail -20 "$root.log"; return 1; }
    if [ "$suite" != bullseye ]; then
        # The package depends on NVIDIA's driver, which the stand-in NVML replaces: take the plugin alone.
        local index deb
        index=$(echo "$root"/var/lib/apt/lists/*_contrib_*_Packages)
        deb=$(awk '/^Package: slurm-wlm-nvml-plugin$/ {found=1} found && /^Filename:/ {name=$2; found=0} END {print name}' "$index")
        wget -q -O "$root/tmp/nvml.deb" "${mirror%/}/$deb"
        dpkg-deb --fsys-tarfile "$root/tmp/nvml.deb" | tar -x -C "$root" --wildcards '*/gpu_nvml.so'
    fi
    rm -f "$root"/var/cache/apt/archives/*.deb "$root/tmp/nvml.deb"
    touch "$root/etc/hosts" "$root/.ready"
    echo "$1: $(chroot "$root" slurmd -V)"
}

jobs=()
for release in "$@"; do
    install_release "$release" &
    jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
