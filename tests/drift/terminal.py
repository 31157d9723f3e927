"""Run the command with a terminal as its standard output."""

import contextlib
import os
import pty
import subprocess

from tests.support import GRESGEN


def on_a_terminal(*arguments, no_color=""):
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen([GRESGEN, *arguments], stdout=theirs, env={**os.environ, "NO_COLOR": no_color}):
        os.close(theirs)
        # Linux tells the end of a terminal's output by an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                output += chunk
    os.close(ours)
    return output.decode()
