"""Code that runs on nodes: Python 3.6, the standard library and pynvml, and of gresgen only gresgen.common."""
