"""Read the hosts, and change them as a plan says."""
