"""The names of NVIDIA's compute modes."""

COMPUTE_MODES = {0: "default", 1: "exclusive_thread", 2: "prohibited", 3: "exclusive_process"}
THREAD_EXCLUSIVE = "NVIDIA's driver no longer supports the thread-exclusive mode; use exclusive_process"


def is_thread_exclusive(mode: object) -> bool:
    return isinstance(mode, str) and "thread" in mode.lower()


def plain_mode(mode: str) -> str:
    """NVIDIA's name for a mode. Users call the default mode 'shared'."""
    return "default" if mode == "shared" else mode
