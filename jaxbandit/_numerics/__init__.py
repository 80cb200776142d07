"""Linear algebra, compensated sums, and the solvers of an empirical risk."""
