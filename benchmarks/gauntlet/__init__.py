"""`AutoBandit` beside tuned policies, on many kinds of problem: `python -m benchmarks.gauntlet`."""
