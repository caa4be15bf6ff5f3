"""The benchmarks' harness, whose figures go into the docs."""

import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"


def benchmarks(**bodies):
    """Runs these expressions in order, as `bench/run` runs its benchmarks."""
    table = ", ".join(f"lambda: {body}" for body in bodies.values())
    script = f"import harness, main\nfor benchmark in [{table}]: main.run_apart(benchmark)"
    return subprocess.run([sys.executable, "-c", script], cwd=BENCH, capture_output=True, text=True, check=False)


def test_memory_that_one_benchmark_held_does_not_count_against_the_next():
    done = benchmarks(large="b'x' * 300_000_000", small="print(harness.run(['true'])[1])")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 150


def test_a_failed_benchmark_fails_the_run_and_says_why():
    done = benchmarks(failing="harness.run(['false'])", later="print('ran')")
    assert (done.returncode, done.stdout) == (1, "")
    assert "exited with 1" in done.stderr
