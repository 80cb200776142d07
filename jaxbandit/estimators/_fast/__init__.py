"""Shortcuts to the exact fit, each with the reason why it is exact."""
