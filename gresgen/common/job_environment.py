"""What surrounds a job, as far as that decides which card it gets."""

from typing import NamedTuple, Optional, Sequence

from gresgen.common.gres_flags import ENV_FLAGS, flags_of
from gresgen.common.vendors import NVIDIA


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


def job_environment(
    confined: Optional[bool], in_pci_order: Optional[bool], flags: Sequence[str], detects: bool, version: str
) -> JobEnvironment:
    """`flags` has the Flags= of each of the node's gpu lines. `detects` says whether AutoDetect is on."""
    if detects:
        return JobEnvironment(confined, in_pci_order, any("env_uuid" in flags_of(each, version) for each in flags))
    # ROCm also obeys the other vendors' variables, so only NVIDIA's can be lacking.
    variables = flags_of(flags[0], version).intersection(ENV_FLAGS) if flags else frozenset()
    return JobEnvironment(confined, in_pci_order, False, bool(variables) and NVIDIA.slurm_env_flag not in variables)
