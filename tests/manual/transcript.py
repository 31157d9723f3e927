"""How the manual shows commands and what they print."""

import re

CONSOLE_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)
# A command with its here-document, if it has one, and then its output, up to the next command.
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*<<'END'\n(?s:.*?)^END|.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# What a line of "..." may stand for. A reader must be shown each warning, hold and exit status.
LEFT_OUT = r"(?:(?!\[WARNING\]|Held back|\(exit status).*\n)+?"
# Ansible's own headings, and its line for each host and task.
PROGRESS = re.compile(
    r"^(PLAY|TASK|RUNNING HANDLER|NO MORE HOSTS|(ok|changed|skipping|fatal): \[|included: |\S+ +: ok=).*\n", re.M
)


def with_fresh_output(page, output_of):
    """The page's text, with `output_of(command)` under each command of its console blocks, called in their order.

    An output that the page shortens with lines of "..." stays so, as long as its other lines are still printed.
    """

    def command_and_output(match):
        shown, output = match[2], output_of(match[1])
        pattern = LEFT_OUT.join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
        return f"$ {match[1]}\n{shown if re.fullmatch(pattern, output) else output}"

    return CONSOLE_BLOCK.sub(lambda block: COMMAND_AND_OUTPUT.sub(command_and_output, block[0]), page.read_text())


def code_outside_console_blocks(page):
    """The lines of indented code, and the fences of other kinds of block."""
    rest = CONSOLE_BLOCK.sub("", page.read_text()).replace("```console\n```", "")
    return re.findall(r"^(?: {4}| *```).*", rest, re.MULTILINE)


def without_ansibles_progress(output):
    """What gresgen said in a play: from the play's start, up to where Ansible quotes a failing task."""
    said = PROGRESS.sub("", output[output.index("PLAY [") :].partition("[ERROR]")[0])
    return re.sub(r"\n{3,}", "\n\n", said)


def with_status(output, status):
    """The output in whole lines, followed by the exit status unless that is 0."""
    lines = [line.rstrip() for line in output.strip("\n").splitlines()]
    return "".join(f"{line}\n" for line in [*lines, *([f"(exit status {status})"] if status else [])])


def status_in(shown):
    """The exit status that `with_status` was given."""
    found = re.search(r"^\(exit status (\d+)\)\n\Z", shown, re.MULTILINE)
    return int(found[1]) if found else 0
