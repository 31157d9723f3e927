"""The names of MIG profiles."""


def profile_from_size(slices: str, memory_mib: int) -> str:
    """Make up a profile that the driver does not name: '1c.3' slices and 19968 MiB give 1c.3g.20gb."""
    return f"{slices}g.{(memory_mib + 1023) // 1024}gb"
