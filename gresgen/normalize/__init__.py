"""The one place that decides order, core numbers, links and type names. It is pure."""
