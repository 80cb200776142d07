"""How many runs of a game are batched, compiled, threaded and placed. No result depends on it."""
