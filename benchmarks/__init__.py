"""Speed and memory beside the peers, as ratios within one run: `python -m benchmarks`."""

import os

# Several processes share the GPU, so none may reserve most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
