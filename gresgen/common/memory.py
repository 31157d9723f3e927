"""A node's memory in MiB: the figure in its facts, and the share of it that a scheduler may hand out."""

SMALLEST_STEP_MIB = 32
# What a new kernel, or a larger crash kernel, may take. A small node reserves a share of its memory instead.
KERNEL_RESERVE_MIB = 512
KERNEL_RESERVE_DIVISOR = 32


def _step(memory_mib: int) -> int:
    """The power of two that lies between 0.4 % and 0.8 % of the memory."""
    return max(SMALLEST_STEP_MIB, (1 << memory_mib.bit_length()) >> 8)


def rounded(memory_mib: int) -> int:
    """Round down, since MemTotal differs a little between boots and between equal machines."""
    return memory_mib - memory_mib % _step(memory_mib)


def real_memory(memory_mib: int) -> int:
    """Slurm's RealMemory for a rounded figure. It holds after MemTotal falls by a step and the kernel's reserve."""
    reserve = min(KERNEL_RESERVE_MIB, memory_mib // KERNEL_RESERVE_DIVISOR)
    return max(1, memory_mib - _step(memory_mib) - reserve)


def is_same_size(one_mib: int, other_mib: int) -> bool:
    """Say whether two rounded figures can come from one machine: each covers the other's RealMemory."""
    return real_memory(max(one_mib, other_mib)) <= min(one_mib, other_mib)
