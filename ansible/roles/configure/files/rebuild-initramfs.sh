#!/bin/sh
# A module that loads from the initramfs reads the copy of modprobe.d that is in there.
set -eu
PATH=$PATH:/usr/sbin:/sbin

holds_the_module() {
    grep -Eq '/nvidia(-current|-current-open|-tesla[-0-9]*)?\.ko'
}

for modules in /lib/modules/*; do
    kernel=${modules##*/}
    if command -v update-initramfs >/dev/null; then
        lsinitramfs "/boot/initrd.img-$kernel" 2>/dev/null | holds_the_module || continue
        update-initramfs -u -k "$kernel"
    elif command -v dracut >/dev/null; then
        lsinitrd --kver "$kernel" 2>/dev/null | holds_the_module || continue
        dracut --force --kver "$kernel"
    else
        continue
    fi
    echo "gresgen: rebuilt the initramfs of $kernel"
done
