"""The studies, each run as ``python -m uhecr.benchmarks.<name>``."""
