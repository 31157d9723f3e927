"""Compare two states of a cluster, and decide what a run may change. Nothing here reads a disk or a host."""
