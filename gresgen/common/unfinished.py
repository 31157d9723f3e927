"""The files that tell a later play of work on a host that was interrupted."""

# It lists the files that an install or a removal has staged, for as long as that runs.
STAGED_LIST = "/etc/gresgen/unfinished"
# The role's rebuild-initramfs.sh deletes it once it has worked. It outlives /etc/gresgen, since a removal needs it too.
INITRAMFS_MARK = "/etc/gresgen-initramfs-pending"
# It names the gresgen_while_drained tasks that last ran to their end on this host.
TASKS_MARK = "/etc/gresgen/while-drained"
# A rollout has stopped this host's slurmd, and has yet to start it again.
STOPPED_MARK = "/run/gresgen-slurmd-stopped"
