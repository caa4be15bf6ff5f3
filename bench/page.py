"""How long a large saved page takes to open. As a script, it remakes docs/pictures/page.png."""

import json
import os
import random
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import HERE, MARLA, at_most, in_temporary_folder, run
from playwright.sync_api import Browser, Playwright, sync_playwright

NODES = 1000
ATTEMPTS_EACH = 100
ROUNDS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"

Event = tuple[float, str, dict[str, Any]]


def launch(playwright: Playwright) -> Browser:
    program = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    return playwright.chromium.launch(executable_path=program)


def events_of(node: int, chance: random.Random) -> Iterator[Event]:
    now, pace = chance.uniform(0, 30), chance.uniform(4, 6)
    yield now, "joined", {"node": node, "cores": 8, "kernel": "avx2"}
    for attempt in range(node * ATTEMPTS_EACH, (node + 1) * ATTEMPTS_EACH):
        origin = chance.choices(["first", "retry", "split", "duplicate"], [96, 1, 2, 1])[0]
        task = {"attempt": attempt + 1, "stage": 0, "task": attempt, "units": 8, "subtasks": 8, "origin": origin}
        yield now, "assigned", {"node": node} | task
        took = pace * chance.uniform(0.8, 1.2)
        now += took
        cause = "the mapper exited with 1\n  its stderr ends:\n    out of memory" if chance.random() < 0.01 else None
        if not cause:
            yield now, "finished", {"stage": 0, "node": node, "units": 8, "bytes": 8 << 20}
        yield now, "ended", {"attempt": attempt + 1, "outcome": "failed" if cause else "done", "cause": cause}
        units = {"count": 8, "bytes": 8 << 20, "seconds": 8 * took, "longest": took}
        yield now, "timed", {"node": node, "cores": {"computing": 8 * took}, "stage": 0, "units": units}
        if attempt % 10 == 0:
            yield now, "ranked", {"node": node, "rank": round(36 - 4 * took), "incapable": False}


def write_large_job(folder: Path) -> None:
    """A job directory with a made-up event log."""
    chance = random.Random(1)
    work = sorted((event for node in range(NODES) for event in events_of(node, chance)), key=lambda event: event[0])
    units = sum(fields["units"] for _, name, fields in work if name == "finished")
    events: list[Event] = [
        (0, "started", {"version": 1, "job": "stream", "policy": "adaptive", "emulated": True, "faults": []}),
        (0, "planned", {"stage": 0, "name": "map", "units": units, "bytes": units << 20, "finished": 0, "reused": 0}),
        *((0, "named", {"node": node, "name": f"node{node}"}) for node in range(NODES)),
        *work,
        (work[-1][0], "over", {"status": "succeeded", "error": None}),
    ]
    folder.mkdir()
    (folder / "epoch-1").touch()
    lines = (json.dumps({"at": at, "event": name} | fields) + "\n" for at, name, fields in events)
    (folder / "events-1").write_text("".join(lines))


def opening() -> None:
    write_large_job(Path("large"))
    saving, _ = run([MARLA, "report", "large", "--html", "large.html"])
    times = []
    with sync_playwright() as playwright:
        for _ in range(ROUNDS):
            with launch(playwright) as browser:
                tab = browser.new_page(offline=True)
                start = time.perf_counter()
                tab.goto(Path("large.html").resolve().as_uri())
                tab.evaluate(PAINTED)
                times.append(time.perf_counter() - start)
                if f"{NODES * ATTEMPTS_EACH:,}" not in tab.inner_text("#figures"):
                    sys.exit("the page does not show every attempt")
    print(f"\na page of {NODES} nodes and {NODES * ATTEMPTS_EACH} attempts (a made-up log, measured; {ROUNDS} rounds)")
    print(f"  {Path('large.html').stat().st_size / 1e6:.0f} MB, saved in {saving:.2f} s")
    print(f"  opened in {min(times):.2f} to {max(times):.2f} s")
    at_most("median seconds until it is painted", statistics.median(times), 2)


def picture() -> None:
    """A real job on emulated nodes: one is slow, one fails, and one crashes."""
    # The page shows the command as it was typed.
    os.environ["PATH"] = f"{Path(MARLA).parent}{os.pathsep}{os.environ['PATH']}"
    Path("nodes.toml").write_text("rate = '40kB'\n[[nodes]]\nname = 'node'\ncount = 6\ncores = 2\n")
    run(["marla", "gen", "text", "--bytes", "4MB", "-o", "books"])
    job = "marla run word-count books -o counts --cluster nodes.toml --chunk-size 4kB --reducers 96"
    faults = "--fault node1:slow=5 --fault node3:fail@30% --fault node4:crash@60%"
    run(f"{job} {faults}".split())
    run(["marla", "report", "counts", "--html", "page.html"])
    with sync_playwright() as playwright, launch(playwright) as browser:
        tab = browser.new_page(viewport={"width": 1100, "height": 1400}, color_scheme="light")
        tab.goto(Path("page.html").resolve().as_uri())
        if not all(node in tab.inner_text("#causes") for node in ("node1", "node3", "node4")):
            sys.exit(f"the diagnosis does not name all three nodes: {tab.inner_text('#causes')}")
        bottom = tab.evaluate("document.querySelectorAll('.pair')[1].getBoundingClientRect().bottom")
        clip: Any = {"x": 0, "y": 0, "width": 1100, "height": bottom + 11}
        tab.screenshot(path=HERE.parent / "docs" / "pictures" / "page.png", clip=clip)


if __name__ == "__main__":
    in_temporary_folder(picture)
