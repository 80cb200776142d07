import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, which are slow to collect.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# The workers, and the processes and notebooks that tests start, share one cache of compiled
# programs. It also keeps the commands from writing to the user's.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxbandit-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share programs, so they go to one worker unless they name a group."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def compilations():
    """Gains an entry for each compiled program."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return seen


@pytest.fixture(autouse=True)
def room_to_compile(compilations):
    """Each compiled program holds memory maps, and Linux allows a process 65,530."""
    maps = Path("/proc/self/maps")
    if compilations and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()
    compilations.clear()  # Counting the maps is slow, and only a compilation adds to them.


@pytest.fixture(scope="module")
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(
    params=[
        pytest.param(10, id="small", marks=pytest.mark.slow),
        pytest.param(1, id="full", marks=pytest.mark.validate),
    ]
)
def fewer(request):
    """What a statistical study divides its runs by. `make validate` runs it in full."""
    return request.param
