"""gresgen-bind, which gives one task of a job its GPU, cores, memory and NICs."""
