"""Targets turn the model into files. Each is a module with render(), and a folder under templates/."""
