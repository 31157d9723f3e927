"""What a run knows of a cluster before it plans."""
