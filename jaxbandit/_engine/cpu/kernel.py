"""Compiling a whole trajectory into one CPU kernel.

XLA normally runs a loop as a sequence of small kernels, and launching them costs several times
more than the arithmetic of a small bandit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxbandit._core.pytrees import is_key

# The operations that XLA cannot put inside a kernel.
_UNSUPPORTED = re.compile(r"\b(?:stablehlo|chlo)\.(custom_call|scatter|sort|fft|top_k)\b")
# A product of matrices: its summed axis, the shape of the left factor, and that of the result.
_PRODUCT = re.compile(
    r"contracting_dims = \[(\d)\].*tensor<(\d+)x(\d+)x\w+>, .*-> tensor<(\d+)x(\d+)x"
)
# The most multiplications in a product of two matrices. In a kernel such a product is a plain loop,
# so for larger ones XLA's usual way is faster.
_LARGEST_PRODUCT = 24**3
# A kernel cannot call out, so keep XLA from handing reductions to a library.
_OPTIONS: Any = {"xla_cpu_experimental_ynn_fusion_type": ""}


class UnsupportedError(Exception):
    """The function cannot be one kernel."""


@dataclass
class Kernel:
    compiled: Any  # Its second result only keeps every input in use.

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)[0]

    def as_text(self) -> str:
        return self.compiled.as_text()


def compile_as_one_kernel(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """Compile `fn` for arguments like `args`, or raise an error."""

    @jax.jit
    def using_every_input(*args: Any) -> Any:
        # XLA aborts the process if a kernel has an input that it never reads.
        arrays = [jax.random.key_data(a) if is_key(a) else a for a in jax.tree.leaves(args)]
        return fn(*args), sum(jnp.int32(array.ravel()[0].astype(bool)) for array in arrays)

    def marked(*args: Any) -> Any:
        from jax.experimental.xla_metadata import set_xla_metadata

        results = using_every_input(*args)
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    if any(leaf.size == 0 for leaf in jax.tree.leaves(args)):
        raise UnsupportedError("an empty input")
    lowered = jax.jit(marked).lower(*args)
    text = lowered.as_text()
    if found := _UNSUPPORTED.search(text):
        raise UnsupportedError(found[1])
    for axis, *left, rows, columns in (map(int, found) for found in _PRODUCT.findall(text)):
        if min(rows, columns) > 1 and rows * columns * left[axis] > _LARGEST_PRODUCT:
            raise UnsupportedError("a large product of matrices")
    return Kernel(lowered.compile(_OPTIONS))
