"""One correct GPU order for every node, and the scheduler files that depend on it."""

__version__ = "0.3.0"
