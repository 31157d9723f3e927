"""What goes wrong while a file is read. The readers report these."""

from collections.abc import Iterable

from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.findings import Findings, RuleSet

RULES: RuleSet[None] = RuleSet(
    "Reading Slurm's files", fatal_reason="Every daemon that reads the file exits, whichever node the line is for."
)

RULES.declare("syntax", "fatal", fix="Write Key=Value pairs, with double quotes round a value that has spaces.")
RULES.declare("unknown-key", "fatal", fix="Correct the key or remove it.")
RULES.declare(
    "key-too-new",
    "fatal",
    reason="A release that lacks the key exits on reading the file.",
    fix="Remove the key, or upgrade Slurm first.",
)
RULES.declare("key-removed", "fatal", fix="Remove the key, before the upgrade if that is still to come.")
RULES.declare(
    "key-obsolete",
    "none",
    reason="Slurm starts and does not use the key. A later release may exit on it.",
    fix="Remove the key.",
)
RULES.declare(
    "key-renamed",
    "none",
    reason="Slurm still takes the old name. A later release may exit on it.",
    fix="Write the new name, once all hosts run a release that has it.",
)
RULES.declare(
    "value-invalid", "fatal", reason="A daemon exits when it starts.", fix="Correct the value or remove the key."
)
RULES.declare(
    "value-ignored",
    "none",
    reason="This release starts without the value, or without the partition that has it. Other releases exit on it.",
    fix="Correct the value or remove the key.",
)
RULES.declare(
    "may-be-refused",
    "none",
    reason="Slurm probably exits on this. Lint is not sure, because the release was not tested, or is not known, or "
    "differs between nodes, or because your Slurm may have patches or plugins of its own.",
    fix="Correct it, unless your daemons run with it. To find out, start slurmctld -D and slurmd -D on a test host.",
)
RULES.declare(
    "byte-order-mark",
    "fatal",
    reason="Slurm reads the mark as stray text and exits, even if a comment follows it.",
    fix="Save the file as UTF-8 without a byte order mark.",
)
RULES.declare(
    "line-ends",
    "drained",
    reason="Only LF ends a line, so the whole file is read as one line or one comment, and its GPUs are missing.",
    fix="Save the file with LF or CRLF line ends.",
)
RULES.declare(
    "odd-character",
    "none",
    reason="Slurm takes a no-break space or a typographic quote or dash as a part of the value.",
    fix="Type the line again in plain ASCII.",
)
RULES.declare(
    "key-repeated", "none", reason="Slurm uses only the last value.", fix="Keep one, with all that it must say."
)
RULES.declare(
    "include-missing",
    "fatal",
    reason="Slurm waits a minute for the file, and then exits.",
    fix="Add the file, or correct its name. Wildcards do not work.",
)
RULES.declare(
    "include-elsewhere",
    "none",
    reason="The file may exist only on the cluster, so the checks that need it were left out.",
    fix="Put a file of that name beside the one that includes it.",
)
FILE_UNREAD = RULES.declare(
    "file-unread",
    "none",
    reason="Slurm does not read the file now. Once it does, a mistake in the file can stop the daemons.",
    fix="Correct the file before Slurm is set to read it, or remove it.",
)
RULES.declare("include-loop", "fatal", reason="Slurm follows the loop until it fails.", fix="Remove the Include.")
RULES.declare(
    "node-list-invalid",
    "fatal",
    reason="The controller exits on a node list that it cannot read.",
    fix="Write the list like gpu[01-04,09].",
)
RULES.declare(
    "node-list-ignored",
    "none",
    reason="No node uses a gres.conf line whose list cannot be read.",
    fix="Write the list like gpu[01-04,09].",
)
RULES.declare("node-value-invalid", "fatal", reason="The controller exits.", fix="Correct the value or remove it.")
RULES.declare(
    "node-value-count",
    "fatal",
    reason="The controller exits.",
    fix="Give NodeAddr, NodeHostname, BcastAddr and Port one value for each node of the line.",
)
RULES.declare(
    "node-defined-twice",
    "fatal",
    reason="The controller exits.",
    fix="Keep one line for each node. An included nodes.conf replaces the site's own lines for its nodes.",
)
RULES.declare(
    "ignore-unknown", "none", reason="The comment silences nothing.", fix="Use the id that the finding shows."
)


def check_line_ends(sources: Iterable[Source], findings: Findings) -> None:
    for source in sources:
        if "\n" not in source.text and "\r" in source.text.strip():
            findings.add(RULES.by_id["line-ends"], SourceLocation(source, 1), "its lines end with CR alone")
