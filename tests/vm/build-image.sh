#!/bin/bash
# Make the virtual machine's disk from the rig's Slurm 24.11. It holds packages only, and nothing of this checkout.
# Usage: build-image.sh NAME [EXTRA_PACKAGE...]
set -euo pipefail

rig_dir=${GRESGEN_RIG_DIR:-$HOME/.cache/gresgen-rig}
image=$rig_dir/$1 root=$rig_dir/$1/root
shift
[ -e "$image/.ready" ] && exit
rm -rf "$image"
mkdir -p "$image"
cp -a "$rig_dir/24.11" "$root"
trap 'tail -20 "$image.log"' ERR

# A private mount namespace, so that an interrupted run leaves nothing mounted.
# shellcheck disable=SC2016  # the inner shells expand these
unshare --mount sh -c 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"' "$root" sh -euc '
    printf "#!/bin/sh\nexit 101\n" >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    apt-get update -qq -o Acquire::Languages=none
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
        dbus iproute2 kmod python3 systemd-sysv "$@"
    # The kernel has its disk and console built in, so it is only unpacked, and needs no initramfs.
    cd /tmp
    apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: \(linux-image-.*\)/\1/p")"
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C / --keep-directory-symlink
    depmod "$(ls /usr/lib/modules)"
    useradd --create-home --shell /bin/bash user
    systemctl disable slurmd slurmctld
    # Each unit and generator costs a second or so under emulation.
    systemctl mask getty.target timers.target e2scrub_reap.service ldconfig.service kmod-static-nodes.service modprobe@.service \
        dev-hugepages.mount dev-mqueue.mount proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount \
        sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    for unit in binfmt firstboot journal-catalog-update journal-flush logind machine-id-commit modules-load \
        network-generator pstore random-seed remount-fs sysctl sysusers tmpfiles-setup-dev tmpfiles-setup-dev-early update-done; do
        systemctl mask "systemd-$unit.service"
    done
    rm /usr/lib/systemd/system-generators/*
    systemd-machine-id-setup
    rm -rf /tmp/* /var/cache/apt /var/lib/apt/lists /usr/share/doc /usr/share/locale /usr/share/man /usr/sbin/policy-rc.d
' sh "$@" >"$image.log" 2>&1

# What the gresgen command needs. Plays run outside the machine, so Ansible is left out.
mapfile -t needs < <(sed -n '/^dependencies/,/^]/s/^ *"\(.*\)",$/\1/p' "$(dirname "$0")/../../pyproject.toml" | grep -v ansible)
version=$(chroot "$root" python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
"${PYTHON:-python3}" -m venv "$image/venv"
"$image/venv/bin/pip" install -q --no-compile --only-binary=:all: --python-version "$version" \
    --target "$root/opt/python" "${needs[@]}" >>"$image.log" 2>&1
rm -rf "$image/venv"
chroot "$root" python3 -m compileall -q --invalidation-mode unchecked-hash /opt/python

mv "$root"/boot/vmlinuz-* "$image/kernel"
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$image/disk" 3G >>"$image.log"
touch "$image/.ready"
