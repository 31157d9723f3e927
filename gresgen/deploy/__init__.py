"""What a play does: collect from each host, plan once for the fleet, and install."""
