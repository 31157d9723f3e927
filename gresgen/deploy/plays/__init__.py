"""Each play's step for the whole fleet."""
