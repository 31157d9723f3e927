"""The plan for an install: what each host gets, which nodes are held back, and what the admin is told."""
