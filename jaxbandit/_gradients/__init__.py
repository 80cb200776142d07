"""Gradients of the expected regret, and tuning by them."""
