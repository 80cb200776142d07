"""Speed and memory beside the peers, as ratios within one run: `python -m benchmarks`."""
