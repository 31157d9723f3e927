"""A node or a fleet as people read it: in a terminal, or as one page."""
