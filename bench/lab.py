"""The simulator's error and cost, and the figures and plots of docs/papers.md."""

import csv
import itertools
import os
import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable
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

# Jobs that strain different things. Each has its keys, and the size of a pilot run that finds its pace.
UNTHROTTLED = {
    "word-count": ("job = 'word-count'", 1_000_000_000),
    "self-join": ("job = 'self-join'", 70_000_000),
    "adjacency-list": ("job = 'adjacency-list'", 25_000_000),
    "stream": ("job = 'stream'\nmapper = \"tr -s ' ' '\\\\n'\"\nreducer = 'uniq -c'\nreducers = 4", 45_000_000),
    "each": ("job = 'each'\ncommand = ['awk', 'BEGIN { while (n < 300000) n++ }']", 300),
}
STACKS = {"matmul": ("job = 'matmul'", 150_000)}
# Workers, the cores of each, tasks per node (0 for adaptive), and the seconds of work for two cores.
Shape = tuple[int, int, int, float]
FITTED: list[Shape] = [(*shape, work) for shape in ((1, 2, 4), (2, 1, 16), (4, 1, 0)) for work in (1, 2)]
FITTED += [(1, 1, 0, 1)]
PREDICTED: list[Shape] = [(1, 1, 8, 4), (1, 2, 0, 6), (2, 1, 1, 6), (2, 1, 64, 6), (3, 1, 0, 6), (2, 2, 2, 6)]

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


def label(shape: Shape) -> str:
    workers, cores, tasks, work = shape
    return f"{workers} x {cores}, {tasks or 'adaptive'}, size {work}"


def grid(keys: str, size_of_second: float, shapes: list[Shape], repeats: int) -> str:
    def table(shape: Shape) -> str:
        workers, cores, tasks, work = shape
        own = f"workers = {workers}, cores = {cores}, size = {round(work * size_of_second)}"
        return f"{{ label = '{label(shape)}', {own}{f', tasks-per-node = {tasks}' if tasks else ''} }}"

    return f"repeats = {repeats}\n[set]\n{keys}\n[grid]\nshape = [{', '.join(map(table, shapes))}]\n"


def runs_of(folder: str, shapes: list[Shape]) -> list[dict[str, str]]:
    with Path(folder, "runs.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["shape"] in map(label, shapes)]


def real_error(jobs: dict[str, tuple[str, int]]) -> None:
    """No predicted setting has the size, or the workers and tasks, of a run that is fitted to."""
    require_disk(30)
    errors, scatter, inside, widths = [], [], [], []
    for job, (keys, guess) in jobs.items():
        sweep(f"{job}-pilot", grid(keys, guess, [(2, 1, 0, 1)], 3))
        size = guess / min(summary(f"{job}-pilot", statistic="min").values())
        # The machine's speed drifts, so the two kinds of runs are shuffled together.
        sweep(job, grid(keys, size, FITTED + PREDICTED, ROUNDS))
        reports = [f"{job}/{row['report']}" for row in runs_of(job, FITTED)]
        Path(f"{job}-fit.toml").write_text(grid(f"{keys}\nmodel.fit = {reports}", size, PREDICTED, 3))
        simulated = simulate(f"{job}-fit")
        for shape in PREDICTED:
            low, middle, high = (summary(simulated, f"seconds{end}")[label(shape),] for end in ("_low", "", "_high"))
            times = [float(row["seconds"]) for row in runs_of(job, [shape])]
            real, each = statistics.median(times), " ".join(f"{time:.2f}" for time in times)
            print(f"| {job}, {label(shape)} | {each} | simulated {middle:.2f} ({low:.2f} to {high:.2f}) |", flush=True)
            if real >= 5:
                errors.append(100 * abs(middle / real - 1))
                scatter += [100 * abs(one / other - 1) for one, other in itertools.permutations(times, 2)]
                inside += [low <= time <= high for time in times]
                widths.append(50 * (high - low) / middle)
    print(f"Simulated against unthrottled runs (measured; medians of {ROUNDS})")
    print(f"  two runs of one setting differ by {statistics.median(scatter):.1f}%, and by {max(scatter):.0f}% at worst")
    at_least("settings of 5 s or more", len(errors), 25)
    at_most("median error in %", statistics.median(errors), 5)
    at_most("worst error in %", max(errors), 20)
    at_least(f"single runs within the interval of ±{statistics.median(widths):.0f}%", statistics.mean(inside), 0.9)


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
    "real-error": lambda: real_error(UNTHROTTLED),
    "stacks-error": lambda: real_error(STACKS),
    "scale": scale,
}
