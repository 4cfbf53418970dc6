"""Benchmarks and studies that users run."""
