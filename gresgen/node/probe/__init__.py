"""Observe a node's GPUs and CPUs."""
