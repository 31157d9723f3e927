"""The decisions of a rollout. Nothing here reads or changes a host."""
