"""The simulator's error and cost, and the figures and plots of docs/papers.md."""

import csv
import os
import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import HERE, MARLA, ROUNDS, at_least, at_most, require_disk, run

CONFIGS = HERE.parent / "configs"
PLOTS = HERE.parent / "docs" / "plots"
AT_ONCE = os.environ.get("AT_ONCE", "4")

# Each study, and the measures of it that the page quotes.
STUDIES = {
    "marla-two-level": ["seconds"],
    "marla-task-cost": ["seconds"],
    "adaptive-task-cost": ["over_ideal"],
    "marla-three-level": ["seconds", "over_ideal"],
    "marla-outside-load": ["seconds"],
    "marla-node-loss": ["seconds"],
    "actcap-transfers": [
        "transferred_percent",
        *(f"{size}_{where}_percent" for size in ("small", "big") for where in ("local", "in", "out")),
    ],
    "actcap-bandwidths": ["seconds", "transferred_percent"],
    "actcap-clusters": ["seconds"],
    "actcap-baselines": ["over_ideal"],
    "actcap-puma": ["seconds", "mix_seconds", "transferred_percent"],
}

# Jobs that strain different things: their keys, the sizes that are fitted to, and the larger one that is predicted.
UNTHROTTLED = {
    "matmul": ("job = 'matmul'", [300_000, 500_000], 1_500_000),
    "word-count": ("job = 'word-count'", ["400MB", "700MB"], "2GB"),
    "self-join": ("job = 'self-join'", ["60MB", "100MB"], "300MB"),
    "stream": (
        "job = 'stream'\nmapper = \"tr -s ' ' '\\\\n'\"\nreducer = 'uniq -c'\nreducers = 4",
        ["30MB", "50MB"],
        "150MB",
    ),
    "each": ("job = 'each'\ncommand = ['awk', 'BEGIN { while (n < 300000) n++ }']", [200, 400], 1200),
}
# Workers, the cores of each, and tasks per node, of which 0 stands for adaptive.
FITTED_SHAPES = [(1, 1, 0), (1, 2, 4), (2, 1, 16), (4, 1, 0)]
PREDICTED_SHAPES = [(1, 1, 8), (1, 2, 0), (2, 1, 1), (2, 1, 64), (3, 1, 0), (2, 2, 2)]

Labels = tuple[str, ...]


def summary(folder: str, measure: str = "seconds", statistic: str = "mean") -> dict[Labels, float]:
    with Path(folder, "summary.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["measure"] == measure]
    axes = list(rows[0])[: list(rows[0]).index("mode")]
    return {tuple(row[axis] for axis in axes): float(row[statistic]) for row in rows}


def show(folder: str, measure: str) -> None:
    """A row for each setting of the other axes, and a column for each label of the last."""
    rows: dict[Labels, list[str]] = defaultdict(list)
    for labels, value in summary(folder, measure).items():
        rows[labels[:-1]].append(f"{labels[-1]}: {value:.3f}")
    print(f"\n{folder}, mean {measure}")
    for labels, cells in rows.items():
        print(f"| {', '.join(labels)} | {' | '.join(cells)} |")


def papers() -> None:
    """Simulates every study, and replaces its plots in docs/plots."""
    for study, measures in STUDIES.items():
        seconds, _ = run([MARLA, "simulate", CONFIGS / f"{study}.toml", "-q", "-o", study])
        for measure in measures:
            show(study, measure)
        shutil.copytree(Path(study, "plots"), PLOTS, dirs_exist_ok=True)
        if study == "marla-two-level":
            at_most("seconds to simulate the two-level experiment (measured)", seconds, 60)


def sweep(name: str, text: str, *flags: str) -> None:
    Path(f"{name}.toml").write_text(text)
    run([MARLA, "sweep", f"{name}.toml", "-q", "-o", name, *flags])


def simulate(name: str) -> str:
    """Simulates the file of a sweep, and returns the folder."""
    run([MARLA, "simulate", f"{name}.toml", "-q", "-o", f"{name}-simulated"])
    return f"{name}-simulated"


def emulated_error() -> None:
    """The runs that are fitted to have another size, mix of nodes and policy than any that is compared."""
    require_disk(4)
    shutil.copytree(CONFIGS / "clusters", "clusters")
    sweep("fitted", "[set]\npolicy = 'actcap'\nsize = 15_000\ncluster = 'clusters/marla-slice.toml'\n")
    text = (CONFIGS / "marla-two-level-slice.toml").read_text()
    sweep("real", text.replace("[set]\n", "[set]\nmodel.fit = 'fitted'\n"), f"--at-once={AT_ONCE}")
    simulated = summary(simulate("real"))
    found = [100 * abs(simulated[labels] / seconds - 1) for labels, seconds in summary("real").items()]
    shutil.copytree("real/plots", PLOTS, dirs_exist_ok=True)
    print(f"Simulated against emulated, {len(found)} settings")
    at_most("median error in %", statistics.median(found), 5)
    at_most("worst error in %", max(found), 15)


def grid(keys: str, sizes: Sequence[int | str], shapes: list[tuple[int, int, int]], repeats: int) -> str:
    def table(workers: int, cores: int, tasks: int) -> str:
        split = f", tasks-per-node = {tasks}" if tasks else ""
        return (
            f"{{ label = '{workers} x {cores}, {tasks or 'adaptive'}', workers = {workers}, cores = {cores}{split} }}"
        )

    tables = ", ".join(table(*shape) for shape in shapes)
    return f"repeats = {repeats}\n[set]\n{keys}\n[grid]\nsize = {list(sizes)}\nshape = [{tables}]\n"


def real_error() -> None:
    """No predicted setting has the size, or the workers and tasks, of a run that is fitted to."""
    require_disk(30)
    errors, inside, widths = [], [], []
    for job, (keys, fitted_sizes, size) in UNTHROTTLED.items():
        # The machine's speed drifts, so the two kinds of runs take turns.
        for repeats in range(1, ROUNDS + 1):
            sweep(f"{job}-fitted", grid(keys, fitted_sizes, FITTED_SHAPES, repeats))
            sweep(job, grid(f"{keys}\nmodel.fit = '{job}-fitted'", [size], PREDICTED_SHAPES, repeats))
        simulated = simulate(job)
        predicted, low, high = (summary(simulated, name) for name in ("seconds", "seconds_low", "seconds_high"))
        for labels, real in summary(job, statistic="median").items():
            interval = f"{low[labels]:.2f} to {high[labels]:.2f}"
            print(
                f"| {job}, {labels[1]} | {real:.2f} s | simulated {predicted[labels]:.2f} s, {interval} |", flush=True
            )
            if real >= 5:
                errors.append(100 * abs(predicted[labels] / real - 1))
                inside.append(low[labels] <= real <= high[labels])
                widths.append(50 * (high[labels] - low[labels]) / predicted[labels])
    print(f"Simulated against unthrottled runs (measured; medians of {ROUNDS})")
    at_least("settings of 5 s or more", len(errors), 25)
    at_most("median error in %", statistics.median(errors), 5)
    at_most("worst error in %", max(errors), 20)
    at_least(f"share inside an interval of {statistics.median(widths):.0f}% either way", statistics.mean(inside), 0.9)


def scale() -> None:
    """A million tasks of one item. Small clusters report more often, so long tasks favour the large one."""
    Path("nodes.toml").write_text("[[nodes]]\nname = 'n'\ncount = 1\n")
    for length in ("100ms", "1s"):
        times: dict[int, list[float]] = {100: [], 10_000: []}
        for nodes in list(times) * ROUNDS:
            keys = f"job = 'each'\nsize = 1_000_000\ntasks = 1_000_000\ncluster = 'nodes.toml'\nnodes.n = {nodes}"
            model = f"model = {{ unit-cost = '{length}', spread = 0.1 }}"
            Path("scale.toml").write_text(f"repeats = 1\n[set]\n{keys}\n{model}\n")
            seconds, megabytes = run([MARLA, "simulate", "scale.toml", "-q", "-o", "scale"])
            assert summary("scale", "started_attempts") == {(): 1e6}
            shutil.rmtree("scale")
            times[nodes].append(seconds)
        small, large = map(statistics.median, times.values())
        print(f"\nA million tasks of {length} (measured; median of {ROUNDS}): {small:.1f} s on 100 simulated nodes")
        at_most(f"seconds on 10,000 nodes, in {megabytes:.0f} MB", large, 60)
        at_most("cost of a task on 10,000 nodes over that on 100", large / small, 2)


BENCHMARKS: dict[str, Callable[[], None]] = {
    "papers": papers,
    "emulated-error": emulated_error,
    "real-error": real_error,
    "scale": scale,
}
