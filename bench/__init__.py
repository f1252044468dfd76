"""Benchmarks that time onecu and its peers in one run, and check every answer."""
