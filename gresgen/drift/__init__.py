"""Drift: what changed between two sets of facts, what it does to jobs, and what to do about it."""
