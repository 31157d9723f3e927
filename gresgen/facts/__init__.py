"""Facts: what was observed on a node, with no decisions."""
