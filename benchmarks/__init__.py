"""Speed, memory and learning benchmarks. Run them with `python -m benchmarks`."""
