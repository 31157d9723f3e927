"""Plumbing for the controller: reading files, host lists, and wording a failed type check."""
