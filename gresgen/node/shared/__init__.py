"""What the probe, the boot program and the agent share."""
