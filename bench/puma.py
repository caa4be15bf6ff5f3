"""The PUMA jobs over about 1 GB each: alone, and beside PySpark, GNU sort, DuckDB and ripgrep."""

import os
from pathlib import Path

from harness import (
    CORES,
    HERE,
    MARLA,
    PYTHON,
    ROUNDS,
    Command,
    SameOutput,
    at_least,
    at_most,
    compare,
    require_disk,
    run,
)
from programs import marla

DOCUMENTS = 16
# A literal that is rare, a class of words that is common, and a pattern with no literal to look for.
PATTERNS = ["tenaso", "te[a-z]+", "[a-z]{9}"]
JOBS = {
    "grep": ["text", f"--pattern={PATTERNS[1]}"],
    "histogram-ratings": ["movies"],
    "histogram-movies": ["movies"],
    "classification": ["movies", "--centroids=centroids"],
    "word-count": ["text"],
    "inverted-index": ["text"],
    "term-vector": ["text"],
    "sequence-count": ["text"],
    "k-means": ["movies", "--centroids=centroids", "--iterations=1"],
    "self-join": ["keys"],
    "adjacency-list": ["edges"],
    "ranked-inverted-index": ["sequences"],
    "tera-sort": ["records"],
}


def provide(name: str) -> int:
    """Makes the input unless it is there, and returns its size."""
    path = Path(name)
    if path.exists():
        pass
    elif name == "text":
        path.mkdir()
        for seed in range(DOCUMENTS):
            run([MARLA, "gen", "text", f"--bytes={10**9 // DOCUMENTS}", f"--seed={seed}", "-o", f"text/{seed:02}"])
    elif name == "sequences":
        provide("text")
        run([MARLA, "run", "sequence-count", "text/0[0-5]", "-q", "-o", name])
    else:
        run([MARLA, "gen", name, "--count=10000000" if name == "records" else "--bytes=1GB", "-o", name])
    if name == "movies" and not os.path.exists("centroids"):
        run(f"head -n 10000 movies > some && '{MARLA}' run k-means some -q -o centroids")
    return sum(file.stat().st_size for file in ([path] if path.is_file() else path.iterdir()))


def every_job() -> None:
    require_disk(25)
    for job, arguments in JOBS.items():
        size = provide(arguments[0])
        timing = compare(f"{job} over {size / 1e9:.2f} GB", {"marla": marla(job, *arguments)}, ROUNDS)["marla"]
        print(f"  {size / 1e6 / timing.seconds:.0f} MB/s", flush=True)


def spark() -> None:
    require_disk(12)
    for job in ("word-count", "grep", "inverted-index", "histogram-ratings", "tera-sort"):
        provide(JOBS[job][0])
        peer = f"'{PYTHON}' '{HERE}/peers/spark_puma.py' {job} {JOBS[job][0]} out '{PATTERNS[1]}' 2> spark.log"
        timings = compare(f"{job} over 1 GB", {"marla": marla(job, *JOBS[job]), "PySpark": peer}, ROUNDS, SameOutput())
        at_least("speed over PySpark", timings["PySpark"].seconds / timings["marla"].seconds, 5)


def tera_sort() -> None:
    require_disk(8)
    provide("records")
    contenders: dict[str, Command | str] = {
        "marla": marla("tera-sort", "records"),
        "marla in 100 MB": marla("tera-sort", "records", "--buffer-size=100MB"),
        "GNU sort": ["sort", f"--parallel={CORES}", "-S", "4G", "-T", ".", "-o", "out", "records"],
        "DuckDB": [PYTHON, HERE / "peers" / "duckdb_sort.py", "records", "out"],
    }
    timings = compare("tera-sort of 1 GB", contenders, ROUNDS, SameOutput())
    at_least("speed over GNU sort", timings["GNU sort"].seconds / timings["marla"].seconds, 2)
    at_least("speed over DuckDB", timings["DuckDB"].seconds / timings["marla"].seconds, 1)
    at_most("resident over a budget of a tenth of the input", timings["marla in 100 MB"].resident_mb / 100, 1.5)


def grep() -> None:
    require_disk(3)
    provide("text")
    for pattern in PATTERNS:
        contenders: dict[str, Command | str] = {
            "marla": marla("grep", "text", f"--pattern={pattern}"),
            "rg -o": f"rg -o --no-filename '{pattern}' text > out",
        }
        timings = compare(f"grep {pattern} over 1 GB", contenders, ROUNDS)
        at_most("time over rg -o", timings["marla"].seconds / timings["rg -o"].seconds, 1.5)
