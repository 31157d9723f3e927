"""The plan for a removal."""
