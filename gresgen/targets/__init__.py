"""Targets turn the model into files. table.py lists them."""
