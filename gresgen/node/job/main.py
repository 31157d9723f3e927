"""Answer questions from standard input. The job holds its GPUs until that closes, so it ends when verify does."""

import json
import os
import sys
from typing import Any, Callable, Dict

from gresgen.node.job import hardware, slurm_files, task

QUESTIONS: Dict[str, Callable[..., Any]] = {
    "task": task.describe_task,
    "devices": task.resolve_devices,
    "hardware": hardware.describe_hardware,
    "slurm_conf": slurm_files.find_slurm_conf,
    "file": slurm_files.read_file,
}
# Slurm keeps the lines of several tasks apart only up to 1024 bytes.
PIECE_LENGTH = 800


def main(marker: str) -> None:
    """Each question is a JSON list of a name and its arguments. The marker sets answers off from a prolog's output."""
    rank = os.environ.get("SLURM_PROCID", "0")
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = json.dumps({"result": QUESTIONS[name](*arguments)})
        except Exception as error:
            answer = json.dumps({"error": f"{type(error).__name__}: {error}"})
        for start in range(0, len(answer), PIECE_LENGTH):
            ending = "more" if start + PIECE_LENGTH < len(answer) else "end"
            sys.stdout.write(f"{marker} {rank} {answer[start : start + PIECE_LENGTH]} {ending}\n")
            sys.stdout.flush()
