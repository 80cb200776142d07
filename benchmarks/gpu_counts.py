"""What a round costs on an H100, counted in XLA's compiled program, with no GPU present.

`make gpu-compile` installs the compiler and runs this. Given names, it counts only those cases. It
fails if a count is above the one in `gpu_counts.json`, and `--update` writes the counts there.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

import jaxbandit as jb
from benchmarks import compiled
from benchmarks.families import POLICIES, job_of
from benchmarks.problems import HORIZON
from jaxbandit._engine.lockstep import compile_in_lockstep

RUNS = 32_768
CEILINGS = Path(__file__).with_suffix(".json")
# The H100 SXM, as NVIDIA publishes it, in the format of XLA's `GpuTargetConfigProto`.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def for_an_h100(fn: Callable[..., Any], *args: Any) -> Any:
    topology = topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1")
    place = jax.sharding.SingleDeviceSharding(*topology.devices)
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), args)
    return jax.jit(fn).lower(*shapes).compile()


def program_text(policy: jb.Policy, env: jb.Env) -> str:
    """Of the program that `simulate` would run."""
    job = job_of(policy, env, HORIZON)
    return compile_in_lockstep(job, RUNS, compile=for_an_h100).call.as_text()


def main() -> None:
    parser = argparse.ArgumentParser(prog="make gpu-compile", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(POLICIES))
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(POLICIES):
        parser.error(f"no such case: {', '.join(unknown)}")
    ceilings, grown = json.loads(CEILINGS.read_text()), []
    print(f"Counts for one round of {RUNS:,} runs on an H100, with JAX {jax.__version__}.\n")
    print("| | Kernels | Waits | Bytes written for each run | Kernels in each loop and branch |")
    print("|---|--:|--:|--:|---|")
    for name in options.names or POLICIES:
        cost = compiled.cost_of_round(program_text(*POLICIES[name]()))
        counts = {"kernels": cost.kernels, "waits": cost.waits, "bytes": cost.written // RUNS}
        inside = ", ".join(str(part.kernels) for part in cost.inside if part.kernels)
        print(f"| {name}", *(f"{n:,}" for n in counts.values()), f"{inside} |", sep=" | ")
        ceilings[name] = most = counts if options.update else ceilings[name]
        grown += [f"{name}: {n} {k}, up from {most[k]}" for k, n in counts.items() if n > most[k]]
    if options.update:
        lines = (f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in ceilings.items())
        CEILINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if grown:
        sys.exit("\n".join(["These counts have grown:", *grown]))


if __name__ == "__main__":
    main()
