"""One reader for each scheduler's file syntax, which both merging and lint use."""
