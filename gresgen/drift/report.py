"""The result of a comparison. schemas/drift.schema.json is made from these types."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

# Both lists stand worst first.
Action = Literal["repair", "reboot", "drain", "render", "none"]
Kind = Literal[
    "gpu-lost",
    "driver-fault",
    "link-lost",
    "mig-lost",
    "facts-incomplete",
    "refused",
    "minors",
    "order",
    "gpu-added",
    "gpu-moved",
    "gpu-replaced",
    "partitions",
    "mig-layout",
    "mig-profile",
    "withholding",
    "cpus",
    "locality",
    "model",
    "memory",
    "module-option",
    "compute-mode",
    "links",
    "cuda-order",
    "node-gone",
    "node-added",
    "stale-files",
    "slurm",
    "persistence-mode",
    "unavailable",
    "details",
    "driver",
]
ACTIONS: tuple[Action, ...] = get_args(Action)
KINDS: tuple[Kind, ...] = get_args(Kind)


class Detail(Struct, frozen=True):
    """What exactly changed, on some of a finding's nodes."""

    text: str
    nodes: tuple[str, ...]


class FileChange(Struct, frozen=True, omit_defaults=True):
    path: Annotated[str, Meta(description="Under render's output folder; an absolute path is a file on the node.")]
    diff: Annotated[str, Meta(description="On request, a unified diff for the finding's first node.")] | None = None


class Finding(Struct, frozen=True):
    """One kind of change, on all nodes where it has the same consequences."""

    kind: Kind
    title: str
    action: Action
    matters: bool
    hostlist: str
    nodes: tuple[str, ...]
    details: tuple[Detail, ...]
    effect: Annotated[str, Meta(description="What it does to jobs.")]
    advice: str
    files: tuple[FileChange, ...]
    files_if_accepted: Annotated[
        tuple[FileChange, ...], Meta(description="A fault changes no file. These change if it is accepted.")
    ]


class Counts(Struct, frozen=True):
    """Each node is counted once."""

    matters: int
    harmless: int
    unchanged: int
    unknown: int


class Report(Struct, frozen=True):
    """What `gresgen diff --format json` prints. Findings stand worst first."""

    format: Literal[1]
    matters: bool
    counts: Counts
    findings: tuple[Finding, ...]
    unknown: Annotated[tuple[str, ...], Meta(description="Nodes that could not be reached.")]
