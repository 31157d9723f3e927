"""The types of what the controller and the agent on a host say to each other."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

# It becomes a file name on the controller.
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class LookRequest(Struct, frozen=True):
    sysroot: str
    timeout: float
    # From InstallPaths.paths_to_inspect(). Without it, only the hardware is read.
    watch: dict[str, Any] | None


class FileState(Struct, frozen=True):
    digest: Digest
    ours: bool
    mode: int
    # Whether it was written after the host last booted.
    since_boot: bool
    # Whether the plan reads it. RunState.text() then has the text.
    needs_text: bool


class ModprobeSurvey(Struct, frozen=True):
    # (where it is set, module, key, value), in the order that the module gets them.
    options: list[tuple[str, str, str, str]]
    module_names: list[str]


class Vnode(Struct, frozen=True):
    """A vnode as OpenPBS's server lists it. `count` is its ngpus."""

    name: str
    host: str
    count: int | None


class OpenpbsSurvey(Struct, frozen=True):
    # The ngpus in our vnode file there, and whether the MOM has started since that file was written.
    file_count: int | None = None
    mom_has_read_file: bool = False
    # The site's own vnode files that set ngpus, by path: the count of each vnode.
    other_files: dict[str, dict[str, int]] = {}
    # On the server: its vnodes, or why they could not be read.
    vnodes: list[Vnode] = []
    server_error: str | None = None


class TorqueSurvey(Struct, frozen=True):
    # Whether a job runs on the host that no devices cgroup confines.
    has_jobs: bool
    # The texts of those of torque_guard.numbering_paths() that exist.
    texts: dict[str, str]
    # A MOM reads mom_priv/config when it starts, so an older one may go by another $job_starter.
    mom: Literal["stopped", "older than config", "current"] = "stopped"


class SlurmdSurvey(Struct, frozen=True):
    """What is known of the files that a running slurmd has read."""

    # A name for the last time that it is known to have read them, and those of Slurm's files that have changed since.
    reading: str
    changed_since: list[str]
    # Slurm's files before each install since then, oldest first, with the digest of each.
    replaced: list[dict[str, Digest]] = []
    # Whether the first of those had not changed since the reading.
    is_sure: bool = True
    # Whether the last two are about an earlier reading of the same process.
    was_reconfigured: bool = False


class NodeState(Struct, frozen=True):
    """A node as Slurm's controller has it. The reason is empty unless the node is out of service."""

    name: str
    has_jobs: bool = False
    responds: bool = True
    # Whether the controller has just started, and has yet to hear from it or to give up.
    is_awaited: bool = False
    is_drained: bool = False
    is_down: bool = False
    is_invalid: bool = False
    is_to_reboot: bool = False
    is_dynamic: bool = False
    reason: str = ""
    # On the node's clock; 0 until its slurmd has registered.
    slurmd_started: int = 0
    gres: str = ""

    @property
    def is_out_of_service(self) -> bool:
        """Whether it gets no new job until someone resumes it. A node that does not respond may come back by itself."""
        return self.is_drained or (self.is_down and self.responds)

    @property
    def is_in_service(self) -> bool:
        return self.has_jobs or (self.responds and not self.is_out_of_service)


class ServiceSurvey(Struct, frozen=True):
    """What a host on which some part of Slurm runs knows of jobs."""

    runs_slurmctld: bool
    has_job_steps: bool
    # Every node from a controller's host, and at most its own from another.
    nodes: list[NodeState] = []
    # From a controller's host, the state of each partition.
    partitions: dict[str, str] = {}
    # Why Slurm could not be asked.
    error: str = ""


class Survey(Struct, frozen=True):
    """What is installed on a host. Paths lack the root prefix."""

    # Each watched file that exists.
    files: dict[str, FileState]
    # For each pattern of a file to merge into, the paths that it names, whether or not the file exists yet.
    merge_paths: dict[str, list[str]]
    # Each path that Slurm may read, existing or not, with where its links lead.
    slurm_paths: dict[str, str]
    # The site's TaskProlog scripts that set CUDA_DEVICE_ORDER to PCI order.
    prologs_that_set_order: list[str]
    # Whether /etc/environment or a script of the site's in /etc/profile.d does that.
    login_sets_order: bool
    # Such a plugin may move a task into a container before the TaskProlog runs.
    spank_plugins: list[str]
    has_slurm_client: bool
    has_slurmd: bool
    runs_slurmd: bool
    runs_slurmctld: bool
    modprobe: ModprobeSurvey
    # Where each stable device link leads.
    links: dict[str, str]
    # For each folder that may be Slurm's TmpFS, the size that slurmd would report as TmpDisk.
    tmp_disk_mib: dict[str, int] = {}
    # Given if a slurmd runs.
    slurmd: SlurmdSurvey | None = None
    # Given at a play's first visit, if the openpbs target is on.
    openpbs: OpenpbsSurvey | None = None
    # Given if the torque target is on, or if the host still has its scripts.
    torque: TorqueSurvey | None = None
    # The prologs that Slurm's files or the settings name, and that are missing or not executable.
    unusable_prologs: list[str] = []
    # The paths of our programs that lie in a folder which does not suit them.
    programs_in_unfit_folders: list[str] = []
    # The kind of the root file system, if what is installed there is gone at the next boot.
    volatile_root: str = ""
    # False if gres.conf lies on another file system, such as one that hosts share.
    has_gres_conf_in_root: bool = True
    # Whether it has NVIDIA's mig-parted, with its unit.
    has_mig_parted: bool = False


class Edit(Struct, frozen=True):
    """A change to one file. `new_digest` finds the new text in RunState, and is None to remove the file."""

    path: str
    new_digest: str | None
    # The digest of the file that it was planned against.
    expected: str | None
    mode: int | None = None
    backup: bool = False


class ChangedFile(Struct, frozen=True):
    path: str
    before: str
    backup: str | None


class InstallReply(Struct, frozen=True):
    files: list[ChangedFile]
    # Device files and links that were made, and modes that were set.
    actions: list[str]
    survey: Survey
    # The small ones among the texts that a plan needs.
    texts: list[str]
    # Given if there were actions, since the modes are facts too.
    observation: dict[str, Any] | None = None


class UndoEdit(Struct, frozen=True):
    """A change that takes one of our files away. `text` is the new text, or None to remove the file."""

    path: str
    text: str | None
    expected: str | None
    mode: None = None
    backup: bool = False
    # The backup whose owner, mode and other attributes the file gets.
    restores: str | None = None
    # Whether it deletes a file of ours that can be run.
    is_program: bool = False


class RemovalSurvey(Struct, frozen=True):
    """What a removal would do on a host."""

    edits: list[UndoEdit]
    # The folders that installs made, each before its parent.
    folders: list[str]
    # The earlier modes, under "compute" and "persistence", by PCI address.
    modes: dict[str, dict[str, str | bool]]
    has_links: bool
    notes_path: str
    # The site's files that a release which kept no notes may have merged into.
    not_noted: list[str]
    # The texts of the files that only the restored Slurm files include.
    included: dict[str, str]
    # The Slurm files that changed after the running slurmd started; None if none runs.
    changed_since_slurmd: list[str] | None
    torque: TorqueSurvey = TorqueSurvey(has_jobs=False, texts={})
    # Whether other hosts may read this host's Slurm files.
    may_share_slurm_files: bool = False


class RemovalReply(Struct, frozen=True):
    files: list[ChangedFile]
    actions: list[str]
