"""What surrounds a job, as far as that decides which card it gets."""

from typing import Mapping, NamedTuple, Optional, Sequence

from gresgen.common.gres_flags import ENV_FLAGS, FLAGS, NO_ENV, flags_of
from gresgen.common.slurm_releases import Since
from gresgen.common.vendors import AMD, NVIDIA


class JobEnvironment(NamedTuple):
    """None means that nothing tells."""

    # Whether a job can open only its own devices, of those that Slurm lists.
    confined: Optional[bool]
    # Whether a job gets CUDA_DEVICE_ORDER=PCI_BUS_ID.
    in_pci_order: Optional[bool]
    # Whether Slurm tells a job the UUID of a GPU that it detected, and not a number.
    told_uuids: bool = False
    # Whether Flags= names only other vendors' variables, so that CUDA is told nothing.
    lacks_cuda_variable: bool = False
    # Whether a job gets ROCm's variable and CUDA's, and Flags= could prevent that. HIP applies one after the other.
    has_both_variables: bool = False
    # Whether Slurm tells a job the UUID= that its GPU's line has.
    told_written_uuids: bool = False


def job_environment(
    confined: Optional[bool],
    in_pci_order: Optional[bool],
    lines: Sequence[Mapping[str, str]],
    detects: bool,
    version: str,
) -> JobEnvironment:
    """`lines` are the node's gpu lines, by lower-case key. `detects` says whether AutoDetect is on."""
    flags = [line.get("flags", "") for line in lines]
    asks_for_uuids = any("env_uuid" in flags_of(each, version) for each in flags)
    if detects:
        return JobEnvironment(confined, in_pci_order, asks_for_uuids)
    # ROCm also obeys the other vendors' variables, so only NVIDIA's can be lacking.
    variables = flags_of(flags[0], version).intersection(ENV_FLAGS) if flags else frozenset()
    lacks_cuda_variable = bool(variables) and NVIDIA.slurm_env_flag not in variables
    sets_all = not variables and bool(flags) and NO_ENV not in flags_of(flags[0], version)
    has_both = variables >= {NVIDIA.slurm_env_flag, AMD.slurm_env_flag} or (sets_all and FLAGS[NO_ENV] <= version)
    has_uuids = asks_for_uuids and version >= Since.WRITTEN_UUIDS and all("uuid" in line for line in lines)
    return JobEnvironment(confined, in_pci_order, False, lacks_cuda_variable, has_both, has_uuids)
