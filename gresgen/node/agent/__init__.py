"""What a play runs on a host."""
