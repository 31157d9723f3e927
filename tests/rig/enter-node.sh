#!/bin/sh
# Turn a fresh set of namespaces into the simulated node, and hold them until standard input closes.
# Usage: enter-node.sh WORK_DIR HOST_NAME [SLURM_CHROOT]
set -eu
work=$1 name=$2 chroot=${3:-}

hostname "$name"
ip link set lo up
# getaddrinfo finds no IPv4 address while 127.0.0.1 is the only one.
ip address replace 127.0.0.2/8 dev lo

mount -t tmpfs -o mode=755 dev "$work/dev"
mknod -m 666 "$work/dev/null" c 1 3
mknod -m 666 "$work/dev/zero" c 1 5
mknod -m 666 "$work/dev/random" c 1 8
mknod -m 666 "$work/dev/urandom" c 1 9
ln -s /proc/self/fd "$work/dev/fd"
mkdir "$work/dev/shm" "$work/dev/pts"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$work/dev/pts"
ln -s pts/ptmx "$work/dev/ptmx"
mknod -m 666 "$work/dev/tty" c 5 0

# What the role installs on this node lands in the work folder, and never reaches the machine's own files.
mount -t tmpfs layers "$work/layers"
for folder in etc usr/local; do
    mkdir -p "$work/layers/$folder/upper" "$work/layers/$folder/work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$work/layers/$folder/upper,workdir=$work/layers/$folder/work" \
        overlay "/$folder"
done
mkdir -p /etc/slurm
mount --bind "$work/etc/slurm" /etc/slurm
mount -t tmpfs run /run
mount -t tmpfs spool /var/spool

if [ -n "$chroot" ]; then
    mount -t proc proc "$chroot/proc"
    for folder in run tmp var/log var/spool; do mount -t tmpfs scratch "$chroot/$folder"; done
    mkdir -p "$chroot/run/munge" "$chroot/var/log/munge" "$chroot/var/spool/slurmctld" "$chroot/var/spool/slurmd"
    mount --bind "$work" "$chroot/mnt"
    mount --bind "$work/etc/slurm" "$chroot/etc/slurm"
    mount --bind /usr/local "$chroot/usr/local"
    mount --bind "$work/hosts" "$chroot/etc/hosts"
fi
for root in "$chroot" ""; do
    mount --bind "$work/sys" "$root/sys"
    mount --bind "$work/proc/driver" "$root/proc/driver"
    mount --bind "$work/proc/meminfo" "$root/proc/meminfo"
    mount --rbind "$work/dev" "$root/dev"
done

echo ready
# While it waits for a child, the shell also reaps orphans, as init must. Slurm ends no job that has left a zombie.
cat >/dev/null
