"""The round that every simulation loops over, and how its runs are batched and compiled."""
