"""The names of MIG profiles."""


def profile_from_size(slices: str, memory_mib: int) -> str:
    """The profile as Slurm makes it up from a size: '3' or '1c.3' slices and 19968 MiB give 3g.20gb or 1c.3g.20gb."""
    return f"{slices}g.{(memory_mib + 1023) // 1024}gb"
