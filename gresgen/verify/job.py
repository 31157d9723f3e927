"""Jobs that run gresgen.node.job under srun, and answer questions until they are released."""

import contextlib
import json
import queue
import re
import secrets
import subprocess
import threading
import time
from collections import defaultdict, deque
from typing import IO, Any, cast

import msgspec

from gresgen import bundle
from gresgen.errors import GresgenError
from gresgen.formats.problems import clip
from gresgen.verify import controller
from gresgen.verify.deadline import Deadline, NotChecked

# The program comes as the first line of standard input, so nodes need no shared file system.
START_PYTHON = """\
for python in python3 /usr/bin/python3 /usr/libexec/platform-python; do
    "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 6))' 2>/dev/null </dev/null &&
        exec "$python" -I -S -c 'import json, sys; exec(json.loads(sys.stdin.readline()))'
done
echo "the node has no Python 3.6 or later"
exit 1
"""
MAX_OUTPUT_BYTES, MAX_LINE_BYTES = 64 << 20, 4096
# How long a released job may take to end by itself, and srun to obey a signal.
ENDING_SECONDS, SIGNAL_SECONDS = 10, 3
# What srun says on the way, which is no cause of a failure.
_CHATTER = re.compile(r"Force Terminated|Exited with exit code|allocation \d+ has")
_QUEUED = re.compile(r"job ([0-9]+) queued and waiting")
# Pending reasons that no pass of the scheduler takes away. Backfill shortens a job to its partition's limit.
_LIMIT = re.compile(r"QOS|Assoc|Max|Partition(?!TimeLimit)|JobHeld|Invalid|Account|BadConstraints")
FIRST_POLL_SECONDS, POLL_SECONDS = 1, 5


class JobEnded(NotChecked):
    """srun ended before the job answered."""


class JobRefused(JobEnded):
    """Slurm did not take the job into its queue."""


class Job:
    def __init__(self, name: str, options: list[str], tasks: int, deadline: Deadline) -> None:
        self._name, self._tasks, self._deadline = name, tasks, deadline
        # The job's id while it waits in the queue, and the last reason that Slurm gave for that.
        self._pending_id: str | None = None
        self._reason = ""
        self._to_job: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        # Each task's rank and whole answer, and None at the end of the output.
        self._from_job: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._messages: deque[str] = deque(maxlen=8)
        self._to_job.put(json.dumps(bundle.program("job", name)))
        # In a session of its own, srun does not get the terminal's signals. JobGroup ends it.
        self.srun = subprocess.Popen(
            ["srun", f"--job-name={name}", *options, "/bin/sh", "-c", START_PYTHON],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=[name], daemon=True).start()

    def send(self, *question: object) -> None:
        self._to_job.put(json.dumps(question))

    def receive(self, kind: Any) -> list[Any]:
        """Wait for every task's answer to the oldest open question, and check it against the type."""
        answers: dict[int, bytes] = {}
        next_poll = time.monotonic() + FIRST_POLL_SECONDS
        while len(answers) < self._tasks:
            if self._deadline.is_over and self._pending_id and self._reason:
                raise NotChecked(f"{self._why_pending()}, and the run has ended")
            self._deadline.check()
            if self._pending_id and time.monotonic() >= next_poll:
                self._ask_why_pending()
                next_poll = time.monotonic() + POLL_SECONDS
            with contextlib.suppress(queue.Empty):
                answer = self._from_job.get(timeout=0.1)
                if answer is None:
                    self._from_job.put(None)
                    raise self._failure()
                answers[answer[0]] = answer[1]
        return [_decode(answers[rank], kind) for rank in sorted(answers)]

    def ask(self, kind: Any, *question: object) -> Any:
        self.send(*question)
        return self.receive(kind)[0]

    def release(self) -> None:
        """Close the job's standard input, at which it ends."""
        self._to_job.put(None)

    def _ask_why_pending(self) -> None:
        self._reason = controller.pending_reasons(self._name).get(self._pending_id or "") or self._reason
        if self._pending_id and _LIMIT.match(self._reason):
            # Left in the queue, it would start as soon as another of our jobs ends.
            self.srun.terminate()
            raise JobEnded(self._why_pending())

    def _why_pending(self) -> str:
        return f"a job did not start, for Slurm's reason {clip(self._reason, 200)}"

    def _failure(self) -> JobEnded:
        if self._pending_id and self._reason:
            return JobEnded(self._why_pending())
        said = "; ".join(self._messages)
        if not self._pending_id and "Unable to allocate resources" in said:
            return JobRefused(said)
        return JobEnded(said or "the job ended without an answer")

    def _write(self) -> None:
        # If srun has ended, its output says why.
        with contextlib.suppress(OSError), cast(IO[bytes], self.srun.stdin) as stream:
            for line in iter(self._to_job.get, None):
                stream.write(f"{line}\n".encode())
                stream.flush()

    def _read(self, marker: str) -> None:
        piece_of_answer = re.compile(marker.encode() + rb" ([0-9]{1,4}) (.*) (more|end)$")
        pieces: defaultdict[int, list[bytes]] = defaultdict(list)
        size = 0
        with cast(IO[bytes], self.srun.stdout) as stream:
            while size <= MAX_OUTPUT_BYTES and (line := stream.readline(MAX_LINE_BYTES)):
                size += len(line)
                if piece := piece_of_answer.search(line):
                    rank = int(piece[1])
                    pieces[rank].append(piece[2])
                    if piece[3] == b"end":
                        self._from_job.put((rank, b"".join(pieces.pop(rank))))
                else:
                    self._note(line.decode("utf-8", "replace").strip())
        if size > MAX_OUTPUT_BYTES:
            self._messages.append(f"the job printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
        self._from_job.put(None)

    def _note(self, message: str) -> None:
        if queued := _QUEUED.search(message):
            self._pending_id = queued[1]
        elif "has been allocated" in message:
            self._pending_id = None
        elif message and not _CHATTER.search(message):
            self._messages.append(clip(message, 200))


class _Answer(msgspec.Struct):
    result: Any = None
    error: str | None = None


def _decode(text: bytes, kind: Any) -> Any:
    try:
        answer = msgspec.json.decode(text, type=_Answer)
        if answer.error is not None:
            raise NotChecked(f"the probe failed: {clip(answer.error, 200)}")
        return msgspec.convert(answer.result, kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NotChecked(f"the job's answer cannot be read: {clip(str(error), 200)}") from error


class JobGroup:
    """A context manager, at whose end none of its jobs is left. They share a name that no other job has."""

    def __init__(self, deadline: Deadline, problems: list[str]) -> None:
        self._deadline, self._problems = deadline, problems
        self._name = f"gresgen-verify-{secrets.token_hex(8)}"
        self._jobs: list[Job] = []

    def start(self, options: list[str], tasks: int) -> Job:
        self._deadline.check()
        try:
            self._jobs.append(Job(self._name, options, tasks, self._deadline))
        except OSError as error:
            raise NotChecked(f"srun: {error.strerror}") from error
        return self._jobs[-1]

    def __enter__(self) -> "JobGroup":
        return self

    def __exit__(self, *error: object) -> None:
        if not self._jobs:
            return
        for job in self._jobs:
            job.release()
        # srun must be gone before the queue is read, or it could still submit its job.
        self._wait_for_srun(0 if self._deadline.is_over else ENDING_SECONDS)
        for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
            for job in self._jobs:
                end(job.srun)
            self._wait_for_srun(SIGNAL_SECONDS)
        try:
            # The ids come from the controller, since a job could print any id.
            left = controller.jobs_named(self._name)
            controller.cancel(left)
            self._wait_for_epilogs(left)
        except GresgenError as failure:
            advice = f"They hold their GPUs until their time limit. To end them, run: scancel --name={self._name}"
            self._problems.append(f"verify's jobs could not be cancelled: {failure}. {advice}")

    def _wait_for_srun(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        for job in self._jobs:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.srun.wait(max(0, end - time.monotonic()))

    def _wait_for_epilogs(self, left: list[str]) -> None:
        """Wait until the node has given the GPUs back, so that the next job finds it idle."""
        pause = 0.1
        while left and not self._deadline.is_over:
            self._deadline.pause(pause)
            left, pause = controller.jobs_named(self._name), min(2 * pause, 5)
