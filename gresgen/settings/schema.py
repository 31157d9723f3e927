"""The settings. schemas/settings.schema.json is made from these types, and docs/reference/settings.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gresgen.common.slurm_releases import VERSION_PATTERN
from gresgen.util.validation import NodeName, text_like

DEFAULT_TARGETS = ("slurm",)
DEFAULT_PROGRAMS_FOLDER = "/usr/local"
TypeName = Annotated[str, text_like(r"[A-Za-z0-9][A-Za-z0-9._+-]*", "a name of letters, digits and . _ + -", 64)]
Word = Annotated[str, text_like(r"[A-Za-z][A-Za-z0-9._-]*", "a word of letters, digits and . _ -", 64)]
# No white space, quote, backslash or #, which would end the value or the line in a configuration file.
Value = Annotated[str, text_like(r"[A-Za-z0-9_.,:;=/+*@%\[\]-]+", "a value without spaces, quotes or #", 4096)]
SlurmVersion = Annotated[str, text_like(VERSION_PATTERN, "a Slurm version such as 24.11")]
TorqueVersion = Annotated[str, text_like(r"[0-9]{1,2}(?:\.[0-9]{1,2}){2,3}", "a full Torque version such as 6.1.3")]
Count = Annotated[int, Meta(ge=1, le=1 << 40)]
Digest = Annotated[str, text_like(r"sha256:[0-9a-f]{64}", "sha256: and the 64 digits that sha256sum prints")]
NumberList = Annotated[str, text_like(r"[0-9,\[\]-]+", "a list of numbers such as 0-7,16", 4096)]
GpuFlag = Literal[
    "nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env", "no_gpu_env", "env_uuid", "explicit", "countonly"
]
GresFlag = Literal["one_sharing", "all_sharing", "explicit", "countonly"]
AbsolutePath = Annotated[
    str, text_like(r"/[A-Za-z0-9_.+/-]+", "an absolute path of letters, digits and . _ + - /", 1024)
]
NodeProgram = Literal["boot", "bind", "task_prolog", "login_script"]
MigCounts = Annotated[
    dict[
        Annotated[str, text_like(r"[0-9]{1,2}[gG]\.[A-Za-z0-9.+-]+", "a MIG profile such as 3g.20gb", 64)],
        Annotated[int, Meta(ge=1, le=64)],
    ],
    Meta(min_length=1, max_length=16),
]
ComputeModeName = Literal["default", "shared", "exclusive_process", "prohibited"]


class SettingsSection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Sharing(SettingsSection, frozen=True):
    """How many shares each GPU has: a fixed count, one for each so many MiB of its memory, or a part of a total."""

    # A mapping gives counts by pattern, and no shares to a GPU that no pattern matches.
    per_gpu: Count | dict[str, Count] | None = None
    memory_mib: Count | None = None
    total: Count | None = None
    # Whether the shares have their GPU's Type.
    typed: bool = False
    flags: tuple[GresFlag, ...] = ()


class OtherGres(SettingsSection, frozen=True):
    """One line of a GRES that is not a GPU. With `file`, the count is the number of files."""

    name: Word
    type: TypeName | None = None
    count: Count | Annotated[str, text_like(r"[0-9]{1,12}[kKmMgGtT]?", "a count such as 4 or 10G")] | None = None
    file: Annotated[str, text_like(r"/[A-Za-z0-9_.,/\[\]-]+", "a path such as /dev/ib[0-1]", 1024)] | None = None
    cores: NumberList | int | None = None
    links: NumberList | int | None = None
    flags: tuple[GresFlag, ...] = ()
    no_consume: bool = False


class SlurmSettings(SettingsSection, frozen=True):
    version: SlurmVersion | None = None
    gres_conf: Literal["gresgen", "site"] = "gresgen"
    node_lines: Literal["gresgen", "site"] = "gresgen"
    typed: bool = True
    # None gives the flag of each vendor on the node.
    flags: tuple[GpuFlag, ...] | None = None
    sockets: Literal["package", "numa", "l3"] = "package"
    device_paths: Literal["auto", "kernel", "stable"] = "auto"
    interleaved_types: Literal["untyped", "autodetect", "constrained"] = "untyped"
    cores: bool = True
    allow_ecores: bool = False
    autodetect: bool = False
    cross_check: bool = False
    mig: Literal["autodetect", "static"] = "autodetect"
    constrain_devices: bool = False
    keep_right_lines: bool = True
    node_local: bool = False
    topology: Literal["block"] | None = None
    # None gives topology.conf, or in a play the file that Slurm reads now.
    topology_file: Literal["topology.conf", "topology.yaml"] | None = None
    block_sizes: Annotated[tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(max_length=16)] = ()
    shards: Sharing | None = None
    mps: Sharing | None = None
    node_parameters: dict[Word, Value | int | None] = field(default_factory=dict)
    gres: tuple[OtherGres, ...] = ()
    # It changes no file. The removal compares the node line with it.
    gres_before_adopt: Annotated[str, Meta(max_length=1 << 16)] | None = None
    task_prolog: AbsolutePath | None = None

    @property
    def is_constrained(self) -> bool:
        """Whether the site says that jobs see only their own GPUs, counted from 0."""
        return self.constrain_devices or self.interleaved_types == "constrained"


class TorqueSettings(SettingsSection, frozen=True):
    version: TorqueVersion | None = None
    cgroups: bool | None = None
    # None until the admin has chosen.
    translate: bool | None = None
    job_starter: bool = True
    visible_devices: Literal["index", "uuid"] = "index"
    default_gpu_mode: Literal["shared", "exclusive_process"] | None = None
    properties: tuple[Word, ...] = ()


class LsfSettings(SettingsSection, frozen=True):
    elim: bool = False
    gpu_req: Value | None = None


class NodeSettings(SettingsSection, frozen=True):
    """What an override can change."""

    # gresgen.targets.table checks these names.
    targets: tuple[str, ...] = DEFAULT_TARGETS
    types: dict[str, TypeName] = field(default_factory=dict)
    withhold: tuple[str, ...] = ()
    mig_layout: dict[str, MigCounts | Literal["whole"]] = field(default_factory=dict)
    # Patterns of the NICs that jobs use, or such patterns for each pattern of GPUs.
    nics: tuple[str, ...] | dict[str, tuple[str, ...]] | None = None
    compute_mode: ComputeModeName | dict[str, ComputeModeName] | None = None
    persistence_mode: bool | None = None
    mps_daemon: bool = False
    node_programs: bool | tuple[NodeProgram, ...] = True
    # None leaves it to node_programs. With false, a node that needs the unit is refused.
    boot_unit: bool | None = None
    # Whether the nodes boot from an image. None leaves it to a play to notice a root that will not last.
    image: bool | None = None
    nvlink: Literal["enabled", "disabled"] | None = None
    nvlink_bandwidth: Literal["off", "min", "half", "3quarter", "full"] | None = None
    nvlink_link_count: Annotated[int, Meta(ge=1, le=64)] | None = None
    profiling: Literal["admins", "everyone"] | None = None
    driver_options: dict[
        Annotated[str, text_like(r"NVreg_[A-Za-z0-9_]+", "a driver option such as NVreg_EnableMSI")], Value | int | None
    ] = field(default_factory=dict)
    driver_modules: tuple[Word, ...] = ()
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    torque: TorqueSettings = field(default_factory=TorqueSettings)
    lsf: LsfSettings = field(default_factory=LsfSettings)

    @property
    def card_patterns(self) -> tuple[str, ...]:
        """All patterns that may name a card by its UUID."""
        modes = self.compute_mode if isinstance(self.compute_mode, dict) else ()
        return (*self.types, *self.withhold, *modes, *self.mig_layout)

    def asks_for(self, program: NodeProgram) -> bool:
        """Whether the node gets this program even where nothing needs it."""
        if program == "boot" and self.boot_unit is not None:
            return self.boot_unit
        is_asked = self.node_programs if isinstance(self.node_programs, bool) else program in self.node_programs
        return is_asked and bool(self.targets)


class Override(NodeSettings, frozen=True, kw_only=True):
    """Settings for the nodes of a host list. Later overrides win, and mappings merge key by key."""

    nodes: str | tuple[str, ...]
    like: NodeName | None = None

    @property
    def host_list(self) -> str:
        return self.nodes if isinstance(self.nodes, str) else ",".join(self.nodes)


class LintSettings(SettingsSection, frozen=True):
    ignore: tuple[Word, ...] = ()


class Settings(NodeSettings, frozen=True):
    """gresgen's settings."""

    templates: str | None = None
    programs_folder: AbsolutePath = DEFAULT_PROGRAMS_FOLDER
    # The site's own Slurm files that a play may replace.
    adopted_files: tuple[Digest, ...] = ()
    lint: LintSettings = field(default_factory=LintSettings)
    overrides: tuple[Override, ...] = ()
