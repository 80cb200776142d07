"""Carrying JAX's settings to the threads and workers, which do not inherit them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

_FLAGS = (
    "enable_x64",
    "disable_jit",
    "debug_nans",
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "default_matmul_precision",
    "default_prng_impl",
    "threefry_partitionable",
)


class JaxSettings(NamedTuple):
    flags: tuple[tuple[str, Any], ...]
    device: tuple[str, int] | None  # A platform, and a place among its local devices.

    @classmethod
    def current(cls) -> "JaxSettings":
        names = [name for name in _FLAGS if hasattr(jax, name)]
        here = cls(tuple((name, getattr(jax.config, f"jax_{name}")) for name in names), None)
        named = jax.config.jax_default_device  # type: ignore[attr-defined]
        return here if named is None else here.on(default_devices()[0])

    def on(self, device: Any) -> "JaxSettings":
        place = jax.local_devices(backend=device.platform).index(device)
        return self._replace(device=(device.platform, place))

    @contextlib.contextmanager
    def entered(self) -> Iterator[Any]:
        """Apply these settings in this thread, and yield the device to use."""
        device = default_devices()[0]
        if self.device is not None:
            # A worker of a cluster may see fewer devices than its caller.
            devices = jax.local_devices(backend=self.device[0])
            device = devices[self.device[1] % len(devices)]
        with contextlib.ExitStack() as stack:
            for name, value in (*self.flags, ("default_device", device)):
                stack.enter_context(getattr(jax, name)(value))
            yield device


def default_devices() -> list[Any]:
    """Every local device, or the one that `jax.default_device` names."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def is_set(name: str, default: bool = False) -> bool:
    return bool(getattr(jax.config, f"jax_{name}", default))
