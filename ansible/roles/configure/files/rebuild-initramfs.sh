#!/bin/sh
# A module that loads from the initramfs reads the copy of modprobe.d that is in there.
set -eu
PATH=$PATH:/usr/sbin:/sbin
options=/etc/modprobe.d/gresgen-nvidia.conf
# The install left this file. While it is there, each play runs this script again.
pending=/etc/gresgen-initramfs-pending

has() {
    command -v "$1" >/dev/null
}

fail() {
    echo "gresgen: $1, so the driver may load with its old options. Rebuild it by hand before you reboot." >&2
    exit 1
}

# Debian's dracut has an update-initramfs and no lsinitramfs, so each of these two chooses its own tool.
list_image() {
    if has lsinitramfs; then
        lsinitramfs "${image:-/boot/initrd.img-$kernel}"
    elif [ -n "$image" ]; then
        lsinitrd "$image"
    else
        lsinitrd --kver "$kernel"
    fi
}

rebuild_image() {
    if has update-initramfs; then
        update-initramfs -u -k "$kernel"
    else
        dracut --force ${image:+"$image"} --kver "$kernel"
    fi
}

lists() {
    printf '%s\n' "$listing" | grep -Eq "$1"
}

# Our file names each module that it is for, and kmod takes - and _ for the same.
# Once the file is removed, only an image that still has a copy of it is out of date.
depends_on_options() {
    if [ -f "$options" ]; then
        lists "$(sed -n 's/[-_]/[-_]/g; s|^options  *\([^ ]*\) .*|/\1\\.ko|p' "$options")"
    else
        lists "modprobe.d/${options##*/}"
    fi
}

for modules in /lib/modules/*; do
    has update-initramfs || has dracut || break
    kernel=${modules##*/}
    image=
    for path in "/boot/initrd-$kernel" "/boot/initramfs-$kernel.img" "/boot/initrd.img-$kernel"; do
        if [ -f "$path" ]; then image=$path; fi
    done
    if ! listing=$(list_image 2>/dev/null); then
        # A kernel that was removed can leave its folder of modules behind.
        [ -z "$image" ] || fail "$image cannot be listed"
        continue
    fi
    depends_on_options || continue
    rebuild_image
    listing=$(list_image) || fail "the new initramfs of $kernel cannot be listed"
    if [ -f "$options" ]; then
        lists "modprobe.d/${options##*/}" || fail "the new initramfs of $kernel lacks $options"
    elif lists "modprobe.d/${options##*/}"; then
        fail "the new initramfs of $kernel still has $options"
    fi
    echo "gresgen: rebuilt the initramfs of $kernel"
done
rm -f "$pending"
