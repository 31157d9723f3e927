"""Runs on a simulated node: make some GPUs busy, and say which of the others Slurm gives to each request.

Usage: ask_for_gpus.py SLURM_CHROOT GPU_COUNT. The input is JSON: a list of [free GPUs, [options of each request]].
The output is JSON too: for each of those, the GPUs of each request, or null where Slurm does not run it.
No task is started, since only the controller's choice matters.
"""

import json
import os
import re
import subprocess
import sys


class Controller:
    def __init__(self, count):
        self.count, self.job_on = count, {}

    def running(self, job):
        """The GPUs of a job."""
        shown = subprocess.run(["scontrol", "-d", "show", "job", job], capture_output=True, text=True).stdout
        ranges = (part.split("-") for part in re.search(r"IDX:([\d,-]+)", shown)[1].split(","))
        return [gpu for ends in ranges for gpu in range(int(ends[0]), int(ends[-1]) + 1)]

    def allocate(self, options):
        command = ["salloc", "--no-shell", "--immediate", *options]
        granted = re.search(
            r"Granted job allocation (\d+)", subprocess.run(command, capture_output=True, text=True).stderr
        )
        return granted and granted[1]

    def release(self, *jobs):
        subprocess.run(["scancel", *jobs], check=True)
        while subprocess.run(["squeue", "--noheader", "--states=COMPLETING"], capture_output=True).stdout:
            pass

    def leave_free(self, free):
        # A job cannot name its GPU, so jobs are added until they have the busy ones.
        while set(range(self.count)) - set(free) - set(self.job_on):
            job = self.allocate(["--gres=gpu:1"])
            self.job_on[self.running(job)[0]] = job
        if jobs := [self.job_on.pop(gpu) for gpu in free if gpu in self.job_on]:
            self.release(*jobs)

    def ask(self, options):
        if not (job := self.allocate(options)):
            return None
        gpus = self.running(job)
        self.release(job)
        return gpus


if __name__ == "__main__":
    os.chroot(sys.argv[1])
    os.chdir("/")
    controller, answers = Controller(int(sys.argv[2])), []
    for free, requests in json.load(sys.stdin):
        controller.leave_free(free)
        answers.append([controller.ask(options) for options in requests])
    controller.leave_free(range(controller.count))
    print(json.dumps(answers))
