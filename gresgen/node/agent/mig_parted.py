"""Have NVIDIA's mig-parted split the cards of an idle node."""

import contextlib
import os
import subprocess
import tempfile

from gresgen.common.mig import PARTED_CONFIG_NAME, PARTED_PROGRAM
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.slurm_host import find_programs
from gresgen.node.shared.sysroot import Sysroot

# They stop NVIDIA's own services, which would keep a card from being reset.
HOOKS = "/etc/nvidia-mig-manager/hooks.yaml"
APPLY_SECONDS = 480
NEEDS_REBOOT = "its cards change their MIG mode only at a reboot. Reboot it, and run the rollout again"


def split_cards(config: str, timeout: float) -> str:
    """Apply the text of mig-parted's file. Returns why that did not work, or nothing."""
    failure = _apply(config)
    with contextlib.suppress(DriverCallFailed):
        if run_with_timeout(timeout, _has_pending_mode):
            return NEEDS_REBOOT
    return failure and f"`{PARTED_PROGRAM} apply` failed: {failure}"


def _apply(config: str) -> str:
    program = next(find_programs(Sysroot(), PARTED_PROGRAM), PARTED_PROGRAM)
    command = [program, "apply", "--config-file", "-", "--selected-config", PARTED_CONFIG_NAME]
    command += ["--hooks-file", HOOKS] if os.path.isfile(HOOKS) else []
    # A login's variables would select another file or layout.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MIG_PARTED_")}
    # A service that a hook starts would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(
                command, input=config.encode(), stdout=output, stderr=output, env=environment, timeout=APPLY_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        output.seek(0)
        last_line = output.read().decode("utf-8", "replace").strip().rpartition("\n")[2]
    return (last_line[-200:] or f"status {done.returncode}") if done.returncode else ""


def _has_pending_mode() -> bool:
    # It is slow to load, and most steps of a rollout do without.
    import pynvml

    from gresgen.node.shared.nvml_calls import optional, start

    start()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    modes = (optional(pynvml.nvmlDeviceGetMigMode, handle) for handle in handles)
    return any(mode and mode[0] != mode[1] for mode in modes)
