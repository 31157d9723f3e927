"""Derive the settings that keep a hand-written Slurm site as it is, so that only the binding changes."""
