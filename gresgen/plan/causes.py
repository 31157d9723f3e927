"""Every cause for which a plan holds nodes back, with its wording. The targets' guards have their own.

`make expected` writes them into docs/reference/refusals.md.
"""

from gresgen.cluster.cuda_order import WHY_PROLOG_IS_NEEDED
from gresgen.holds import Cause

_NOT_FOR_THIS_NODE = "Slurm would not work on this node with the new files."
_NOT_OURS = "{path}: gresgen did not write this file, so nothing was installed on this host."
_REPLACE = "replace it and keep a backup, run again with -e gresgen_replace_foreign=true"
_OWN_THE_FILE = "Or keep the file as your own: on every host, delete its line `# Written by gresgen`"


class InstallCause(Cause):
    # A node's facts.
    FACTS_DAMAGED = "{error}. Restore that file, or delete it and run the play on the node"
    FACTS_UNREADABLE = "{error}"
    HARDWARE_FAULT = "{report}"
    NO_RIGHT_LINES = "no right lines exist for it: {error}"
    INSTALL_FAILED = "{failure}"

    # A node's Slurm lines.
    NOT_ASKED_FOR = (
        "this run would change what its users get, and you have not asked for that. {changes}. To keep what users "
        "have, {how_to_keep}. To make the change, {how_to_allow}"
    )
    NODE_WOULD_NOT_WORK = _NOT_FOR_THIS_NODE + " {errors}"
    NEEDS_PROLOG = WHY_PROLOG_IS_NEEDED + ". So {held_back}. {next_step}"
    CONTROLLER_MISSING = (
        "its Slurm lines change, and {controllers} would not get them. The node would then be drained or bound "
        "wrongly. Run the play on this node and the Slurm controller together, once the controller works"
    )
    NODE_MISSING = (
        "it is not in this run, and its Slurm lines would change. Run the play on this node and the Slurm "
        "controller together"
    )
    IN_SERVICE = (
        "its GPUs would get other numbers, Types or counts, or other Flags= under Slurm before 23.02. It is not known "
        "to be drained and idle. Any restart or `scontrol reconfigure` could then give a job's GPU to a second job, or "
        "stop slurmd. Run gresgen.gpu.rollout, which drains and changes a few nodes at a time. If you have a procedure "
        "of your own, {how_to_allow}"
    )
    SHARED_MACHINE = (
        "it shares its machine with another Slurm node, and gresgen takes all of a machine's GPUs for one node's. Jobs "
        "of both would get the same cards, or each node would close the other's. To keep their own lines, give these "
        "nodes an override with `targets: []`, and no `withhold`"
    )
    TMP_DISK_TOO_SMALL = (
        "its node line would get TmpDisk={wanted}, and Slurm drains a node that has less. Its {folder} has {size} MiB. "
        "Set TmpDisk in slurm.node_parameters to no more than that"
    )
    NEEDS_TREE = (
        "its lines need gresgen's tree for the stable device paths, or for a GPU that is new or no longer withheld. It "
        "has not booted with a tree that has those. Put today's tree into its image, reboot it, and run the play again"
    )
    LINKS_WOULD_NOT_LAST = (
        "its lines would name stable device paths, and its root is on {kind}. After its next boot nothing would make "
        "them, and slurmd would not start. Give it `image: true`, and put gresgen's tree into its image"
    )
    LINES_WOULD_NOT_LAST = (
        "its Types, counts or CPUs would change, and it has Slurm's files on {kind}. Its next boot would bring the old "
        "ones back, and Slurm would drain it. Use configless Slurm, or give it `image: true` and copy the new files "
        "into its image"
    )
    LATER_BATCH = "it waits for a later batch of this play"
    BLOCK_WOULD_SHRINK = (
        "its new place would lower the block size from {before} to {after} for the whole cluster, and jobs that ask "
        "for larger segments would be refused. Run the play again once the rack is full. To lower the size, "
        "{how_to_allow}"
    )

    # Slurm's files as a whole.
    SLURM_WOULD_NOT_WORK = (
        "Slurm would not work with the new files, so they are not installed. {errors} Then run the play again"
    )
    LINES_LOST = (
        "the new Slurm files would lose what the old ones say: {changes}. So they are not installed. To keep that, "
        "{how_to_keep}. To lose it, {how_to_allow}"
    )
    TOPOLOGY_UNREADABLE = (
        "the installed topology file cannot be read, so no Slurm file is changed. {errors} Then run the play again"
    )
    TOPOLOGY_IGNORED = (
        "Slurm ignores topology.conf while {path} exists, so no Slurm file is changed. Take slurm.topology_file out "
        "of the settings, and the play adds the blocks to your topology.yaml"
    )
    TOPOLOGY_IS_TREE = (
        "slurm.conf has TopologyPlugin=topology/tree, so the controller would exit on blocks in topology.conf. No "
        "Slurm file is changed. To give up the tree, put {line} in its place, and run the play again before any "
        "restart. To keep it, from Slurm {since}, describe the tree in a topology.yaml. The play then adds the blocks "
        "to that file"
    )
    TOPOLOGY_LOST = (
        "the new topology file would lose what the old one says: {changes}. So no Slurm file is changed. To keep "
        "that, {how_to_keep}. To lose it, {how_to_allow}"
    )

    # A host's files.
    FOREIGN_FILE = f"{_NOT_OURS} Check that jobs need nothing that it says. To {_REPLACE}"
    NOT_ADOPTED = (
        f"{_NOT_OURS} Run gresgen.gpu.adopt first, which works out the settings that keep what the file says. Or, to "
        f"{_REPLACE}. The play then still refuses to take anything from users"
    )
    EDITED_SINCE_ADOPT = (
        "{path}: this is not one of the files that were adopted, so nothing was installed on this host. It was edited "
        "since, or this host was not in that run. Run gresgen.gpu.adopt again, which says what to add to the settings"
    )
    PROLOG_UNUSABLE = (
        "slurm.task_prolog names {path}, which is missing here or which users cannot run. Jobs would run without it. "
        "Correct the setting, or put that script on the node with the mode 755"
    )
    PROGRAMS_FOLDER_UNFIT = (
        "gresgen's programs cannot go into {folder}. It is read-only, closed to users, or open for anyone to write. "
        "Set programs_folder to another folder, such as /opt/gresgen"
    )
    SEVERAL_LSF_CLUSTERS = (
        "{pattern} could be {paths}, so nothing was installed on this host. Set gresgen_lsf_cluster to your cluster's "
        "name"
    )
    CANNOT_MERGE = "{path}: {error}. So nothing was installed on this host"


class RemovalCause(Cause):
    FILE_STILL_NAMED = "{place} names {path}, which would be gone. {next_step}"
    FILE_STILL_INCLUDED = (
        "{place} includes a file that gresgen wrote, and there was none before. Put its node lines and GresTypes in "
        f"place of that line. {_OWN_THE_FILE} and any TaskProlog line"
    )
    GRES_CONF_NEEDED = (
        "the Gres= at {place} needs {path}, and there was none before gresgen's. Write one of your own, or take Gres= "
        f"out. {_OWN_THE_FILE}"
    )
    TOPOLOGY_NEEDED = (
        "{place} needs {path}, and there was none before gresgen's. Take the topology out of that line. "
        + _OWN_THE_FILE
    )
    DAEMON_WOULD_EXIT = "with the earlier files back, {errors}"
    NODE_WOULD_BE_DRAINED = "with the earlier files back, {errors}. To accept a drained node, {how_to_allow}"
    USERS_WOULD_LOSE = (
        "with the earlier files back, this would change for its users: {changes}. To accept that, {how_to_allow}"
    )
    REMOVAL_IN_SERVICE = (
        "with the earlier files back, its GPUs would get other numbers, Types or counts, or other Flags= under Slurm "
        "before 23.02. It is not known to be drained and idle. Run gresgen.gpu.rollout with -e gresgen_remove=true, or "
        "drain it and run the play once it is idle. If you have a procedure of your own, {how_to_allow}"
    )
    ONE_SIDE_ONLY = (
        "its node line would change on only one of the node and Slurm's controller, so it would be drained. Run the "
        "play on both"
    )
    LEFT_BEHIND = (
        "it is not in this run, and would read the earlier Slurm files too. Those bind its jobs wrongly, so gresgen's "
        "boot check would keep its slurmd from starting. Run the play on it too"
    )
    TREE_IN_IMAGE = (
        "it has booted with gresgen's tree, so its next boot would bring the files back. Once Slurm's files need "
        "neither stable device paths nor gresgen's prolog, take the tree out of its image. Then reboot it, or delete "
        "{folder} on it"
    )
    CONTROLLER_UNSEEN = (
        "it reads the controller's Slurm files, which this run cannot see, and they may need gresgen's files on the "
        "node. Run the play on the controller too"
    )
