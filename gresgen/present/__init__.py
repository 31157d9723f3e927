"""Wording and pages that several reports share."""
