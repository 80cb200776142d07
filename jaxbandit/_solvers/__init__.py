"""Minimising an empirical risk: the objective, two solvers, and the functions that users call."""
