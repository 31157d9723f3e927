#!/bin/sh
# Runs in the virtual machine: lay the simulated trees of /sim over the kernel's, and make the GPUs' device files.
set -eu
for folder in sys/bus/pci proc/driver; do
    ! mountpoint -q "/$folder" || umount --lazy "/$folder"
    mount --bind "/sim/$folder" "/$folder"
done
rm -rf /dev/nvidia* /dev/dri
while read -r path major minor; do
    [ -d "${path%/*}" ] || mkdir "${path%/*}"
    # A running gresgen-boot may have been quicker.
    mknod -m 666 "$path" c "$major" "$minor" || [ -c "$path" ]
done </sim/devices
while read -r cpu online; do
    echo "$online" >"/sys/devices/system/cpu/cpu$cpu/online"
done </sim/cpus
