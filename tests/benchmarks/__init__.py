"""Benchmarks. Run `python -m tests.benchmarks --help`; docs/performance.md has the method."""
