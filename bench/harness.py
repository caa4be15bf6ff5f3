"""Runs whole commands in turn, round after round, and prints their medians and ratios."""

import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
MARLA = os.environ.get("MARLA", str(TARGET / "release" / "marla"))
PYTHON = sys.executable
ROUNDS = int(os.environ.get("ROUNDS", "3"))

Command = Sequence[str | Path]


@dataclass
class Timing:
    seconds: float
    """The median."""
    spread: tuple[float, float]
    resident_mb: float
    """The largest of any one process, in any round."""
    user_seconds: float
    """The median of the processor time outside the kernel."""


def environment() -> dict[str, str]:
    """Without settings that would slow a peer."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return kept | {"LC_ALL": "C"}


def measure(command: Command | str) -> tuple[float, float, float]:
    """Seconds, peak resident megabytes and user seconds. A string goes through the shell."""
    start = time.perf_counter()
    child = subprocess.Popen(command, shell=isinstance(command, str), env=environment())
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command} exited with {child.returncode}")
    return seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime


def run(command: Command | str) -> tuple[float, float]:
    """Seconds and peak resident megabytes."""
    return measure(command)[:2]


def remove(*paths: str) -> None:
    for path in (*paths, ".marla"):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            Path(path).unlink(missing_ok=True)


def in_temporary_folder(work: Callable[[], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="marla-bench-") as folder, contextlib.chdir(folder):
        work()


def require_disk(gigabytes: float) -> None:
    free = shutil.disk_usage(".").free / 1e9
    if free < gigabytes:
        sys.exit(f"this benchmark needs {gigabytes} GB in {Path.cwd()}, which has {free:.0f}; set TMPDIR")


def fma_peak(cores: int) -> float:
    """The float64 GFLOP/s of so many cores that all multiply and add in registers. float32 has twice as many."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/fma_peak"
        run(["cc", "-O2", "-march=native", "-o", program, HERE / "peers" / "fma_peak.c"])
        children = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in range(cores)]
        return sum(float(child.communicate()[0]) for child in children)


class SameOutput:
    """Checks that every contender wrote what the first did. Those in `unordered` may write lines in any order."""

    def __init__(self, *unordered: str) -> None:
        self.unordered, self.first = unordered, b""

    def __call__(self, name: str) -> None:
        read = "cat out/part-*" if os.path.isdir("out") else "cat out"
        script = f"{read} | LC_ALL=C sort | cksum" if name in self.unordered else f"{read} | cksum"
        digest = subprocess.check_output(script, shell=True)
        self.first = self.first or digest
        if digest != self.first:
            raise SystemExit(f"{name} wrote something else")


def compare(
    title: str,
    contenders: dict[str, Command | str],
    rounds: int,
    check: Callable[[str], None] = lambda _: None,
    output: str = "out",
) -> dict[str, Timing]:
    """Each contender writes `output`, and `check` is called on it in the first round."""
    os.sync()
    samples: dict[str, list[tuple[float, float, float]]] = {name: [] for name in contenders}
    for number in range(rounds):
        # Whoever runs pays for the memory that the one before has just given back, so the order changes.
        for name in random.Random(number).sample(list(contenders), len(contenders)) if number else contenders:
            remove(output)
            samples[name].append(measure(contenders[name]))
            if number == 0:
                check(name)
    remove(output)
    print(f"\n{title} (measured; median of {rounds} interleaved rounds on {CORES} cores)")
    timings = {}
    for name, runs in samples.items():
        times, residents, users = zip(*runs, strict=True)
        timing = Timing(statistics.median(times), (min(times), max(times)), max(residents), statistics.median(users))
        spread = f"({timing.spread[0]:.3f} to {timing.spread[1]:.3f})"
        print(f"  {name:<26}{timing.seconds:8.3f} s  {spread:<20}{timing.resident_mb:8.0f} MB resident")
        timings[name] = timing
    return timings


def at_most(what: str, value: float, target: float) -> None:
    print(f"  {what}: {value:.3f} (target at most {target:g}: {'met' if value <= target else 'MISSED'})", flush=True)


def at_least(what: str, value: float, target: float) -> None:
    print(f"  {what}: {value:.3f} (target at least {target:g}: {'met' if value >= target else 'MISSED'})", flush=True)
