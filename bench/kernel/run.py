"""Times marla's matrix kernels beside libxsmm and numpy: one core, the same arrays, in turns, best of many.

Needs x86-64 Linux, cargo, a C compiler, libxsmm-dev and numpy.
"""

import argparse
import ctypes
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

# OpenBLAS reads these as it loads. It gets one thread, and picks its own kernels.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
TYPES = {"f32": "f", "f64": "d", "c64": "F", "c128": "D"}
XSMM_TARGETS = {"f32": 1.1, "f64": 1.0}
NUMPY_TARGET = 1.5
SIZES = range(2, 129)
LARGE_SIZE = 4096
LARGE_TARGET = 1.25
# All three stacks together, so that they stay in the second-level cache.
STACK_BYTES = 256 * 1024

Call = Callable[[], object]


class Stacks(ctypes.Structure):
    """Three stacks of square matrices, as kernel_bench.rs and peers.c declare them."""

    _fields_ = (
        ("element", ctypes.c_char),
        ("size", ctypes.c_size_t),
        ("count", ctypes.c_size_t),
        ("a", ctypes.c_void_p),
        ("b", ctypes.c_void_p),
        ("c", ctypes.c_void_p),
    )


def aligned_stack(element: str, size: int, count: int, seed: int) -> NDArray[Any]:
    """Small integers, whose products are exact, starting on a cache line."""
    length = count * size * size * np.dtype(element).itemsize
    raw = np.empty(length + 64, np.uint8)
    start = -raw.ctypes.data % 64
    stack = raw[start : start + length].view(element).reshape(count, size, size)
    parts = stack.view(element.lower())
    parts[:] = np.random.default_rng(seed).integers(-4, 5, parts.shape)
    return stack


class Problem:
    def __init__(self, name: str, size: int) -> None:
        element = TYPES[name]
        count = max(1, STACK_BYTES // (3 * size * size * np.dtype(element).itemsize))
        self.a, self.b, self.c = (aligned_stack(element, size, count, seed) for seed in range(3))
        addresses = (stack.ctypes.data for stack in (self.a, self.b, self.c))
        self.stacks = ctypes.byref(Stacks(element.encode(), size, count, *addresses))
        self.gflop = (8 if element.isupper() else 2) * count * size**3 / 1e9
        self.numpy: Call = partial(np.matmul, self.a, self.b, out=self.c)

    def race(self, calls: Sequence[Call], rounds: int, repeats: int = 10) -> list[float]:
        """The GFLOP/s of each call, once it has given the right answer."""
        expected = self.a @ self.b
        for call in calls:
            self.c.fill(np.nan)
            call()
            np.testing.assert_array_equal(self.c, expected)
        return [self.gflop / seconds for seconds in best_seconds(calls, rounds, repeats)]


def best_seconds(calls: Sequence[Call], rounds: int, repeats: int) -> list[float]:
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            best[index] = min(best[index], (time.perf_counter() - start) / repeats)
    return best


def build_marla() -> ctypes.CDLL:
    command = "cargo build --release -p marla-kernels --example kernel_bench"
    command += " --message-format json-render-diagnostics"
    output = subprocess.run(command.split(), cwd=HERE, check=True, stdout=subprocess.PIPE).stdout
    built = [name for line in output.splitlines() for name in json.loads(line).get("filenames", [])]
    return ctypes.CDLL(next(name for name in built if name.endswith("libkernel_bench.so")))


def build_peers() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/peers.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        links = ["-lxsmm", "-lxsmmnoblas", "-lpthread", "-ldl", "-lm"]
        subprocess.run(["cc", *flags, str(HERE / "peers.c"), "-o", library, *links], check=True)
        peers = ctypes.CDLL(library)
    peers.fma_peak.restype = ctypes.c_long
    return peers


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def headline(marla: ctypes.CDLL, peers: ctypes.CDLL) -> None:
    spin = partial(peers.fma_peak, ctypes.c_long(100_000))
    for name, xsmm_target in XSMM_TARGETS.items():
        problem = Problem(name, 33)
        calls: list[Call] = [partial(marla.marla_small, problem.stacks), problem.numpy]
        calls += [partial(peers.xsmm_small, problem.stacks, prefetch) for prefetch in (0, 1)]
        ours, numpy, *xsmm = problem.race(calls, rounds=3000)
        peak = spin() * (2 if name == "f32" else 1) / 1e9 / best_seconds([spin], 5000, 1)[0]
        print(f"33x33 {name}: marla {ours:.1f} GFLOP/s, {ours / peak:.0%} of the FMA peak of {peak:.1f}")
        for peer, theirs, target in ("libxsmm", max(xsmm), xsmm_target), ("numpy", numpy, NUMPY_TARGET):
            met = ours / theirs >= target
            print(f"  {peer:8}{theirs:6.1f} GFLOP/s: {ours / theirs:.2f}x, target {target}x {verdict(met)}")


def sweep(marla: ctypes.CDLL, every_size: bool) -> None:
    for name in TYPES:
        best = {size: [0.0, 0.0] for size in SIZES}
        # Several passes, so that a noisy moment cannot decide a size.
        for size in [*SIZES] * 4:
            problem = Problem(name, size)
            calls: list[Call] = [partial(marla.marla_small, problem.stacks), problem.numpy]
            best[size] = list(map(max, best[size], problem.race(calls, rounds=10, repeats=3)))
        ratios = {size: ours / numpy for size, (ours, numpy) in best.items()}
        if every_size:
            for size, (ours, numpy) in best.items():
                print(f"  {name} {size:3}: marla {ours:5.1f}, numpy {numpy:5.1f}: {ratios[size]:.2f}x")
        worst = min(ratios, key=ratios.__getitem__)
        line = f"sizes 2..128 {name}: median {np.median(list(ratios.values())):.2f}x numpy"
        line += f", worst {ratios[worst]:.2f}x at {worst}"
        if name in XSMM_TARGETS:
            line += f", target 1.0x {verdict(ratios[worst] >= 1)}"
        print(line)


def large(marla: ctypes.CDLL) -> None:
    cuts = [(256, 512), (512, 512), (1024, 256), (1024, 512)]
    for name in XSMM_TARGETS:
        problem = Problem(name, LARGE_SIZE)
        calls = [partial(marla.marla_large, problem.stacks, *map(ctypes.c_size_t, cut)) for cut in cuts]
        numpy, *ours = problem.race([problem.numpy, *calls], rounds=3, repeats=1)
        print(f"{LARGE_SIZE}x{LARGE_SIZE} {name}, in memory: numpy {numpy:.1f} GFLOP/s")
        for (band, depth), speed in zip(cuts, ours, strict=True):
            print(f"  bands of {band:4}, panels of {depth}: {speed:.1f}, {numpy / speed:.2f}x numpy's time")
        met = numpy / max(ours) <= LARGE_TARGET
        print(f"  target {LARGE_TARGET}x {verdict(met)}, before any file I/O")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-size", action="store_true", help="print each size from 2 to 128")
    parser.add_argument("--large", action="store_true", help="time 4096x4096 products instead")
    arguments = parser.parse_args()
    marla, peers = build_marla(), build_peers()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if arguments.large:
        large(marla)
    else:
        headline(marla, peers)
        sweep(marla, arguments.every_size)


if __name__ == "__main__":
    main()
