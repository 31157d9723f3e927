"""Bring an output folder in step with a rendering: compare() says what differs, and apply() changes that."""

from gresgen.output.comparing import OutputChange, all_files, compare
from gresgen.output.writing import apply, check_replaceable

__all__ = ["OutputChange", "all_files", "apply", "check_replaceable", "compare"]
