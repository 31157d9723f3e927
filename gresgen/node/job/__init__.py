"""The program that `gresgen verify` runs inside its jobs."""
