"""The wording that the refusals of several Slurm files share."""

from gresgen.lint.findings import Finding

# How many errors or losses one refusal names.
MAX_SHOWN = 5
HOW_TO_OWN_A_FILE = "Or keep the file as your own: on every host, delete its line `# Written by gresgen`"


def describe_errors(errors: list[Finding], with_nodes: bool = True) -> str:
    return " ".join(error.describe(with_nodes=with_nodes) for error in errors[:MAX_SHOWN])


def would_not_work(errors: list[Finding]) -> str:
    """The refusal of a whole set of Slurm files that has these errors. It is empty if there are none."""
    if not errors:
        return ""
    return (
        f"Slurm would not work with the new files, so they are not installed. {describe_errors(errors)} "
        "Then run the play again"
    )
