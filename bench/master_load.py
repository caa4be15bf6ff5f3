"""One master on one core, with TLS, journal, heartbeats and an open page, against protocol clients on another."""

import contextlib
import http.client
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

from harness import HERE, MARLA, at_least, at_most, remove, run

CLIENTS = 2000
TASKS = 300_000
ROUNDS = 3
LEASE = "5s"
JOB = "run each items -o out --workers 0 --listen 0.0.0.0 --report r.json --quiet"


def view(is_greedy: bool, answers: list[int]) -> None:
    """Asks each second for the new attempts, as the page does; or without pause for them all. Ends with the job."""
    page = json.loads(Path(".marla/out/contact.json").read_text())["page"]
    opener, settled = urllib.request.build_opener(urllib.request.ProxyHandler({})), 0
    with contextlib.suppress(OSError, http.client.HTTPException):
        while True:
            body = opener.open(f"http://{page['address']}/status?attempts={settled}&token={page['token']}").read()
            answers.append(len(body))
            if not is_greedy:
                settled += body.split(b'"outcome":"running"')[0].count(b'"outcome"')
                time.sleep(1)


def one_round(clients_program: Path, is_greedy: bool = False) -> tuple[float, float, int]:
    """Tasks a second, the master's peak resident megabytes with the report written, and the workers that it lost."""
    remove("out", "r.json")
    cores = sorted(os.sched_getaffinity(0))
    options = f"--min-nodes {CLIENTS} --tasks {TASKS} --lease {LEASE} -- true"
    master = subprocess.Popen(["taskset", "-c", str(cores[0]), MARLA, *JOB.split(), *options.split()])
    try:
        while not Path(".marla/out/contact.json").exists() and master.poll() is None:
            time.sleep(0.01)
        answers: list[int] = []
        threading.Thread(target=view, args=(is_greedy, answers), daemon=True).start()
        command = ["timeout", "300", "taskset", "-c", str(cores[-1]), str(clients_program), "out", str(CLIENTS)]
        # A client fails if the master has forgotten it, as it would after a lost lease.
        run(command)
        _, status, usage = os.wait4(master.pid, 0)
    except BaseException:
        master.kill()
        raise
    report = json.loads(Path("r.json").read_text())
    done = [attempt for attempt in report["attempts"] if attempt["outcome"] == "done"]
    if status != 0 or len(done) != TASKS or len({attempt["node"] for attempt in done}) != CLIENTS:
        sys.exit(f"{len(done)} of {TASKS} tasks were done, or not by all clients")
    if len(answers) < 5:
        sys.exit(f"the viewer got only {len(answers)} answers")
    lost = len(re.findall(rb'"lost": ?true', Path(".marla/out/events-1").read_bytes()))
    return TASKS / report["seconds"], usage.ru_maxrss * 1024 / 1e6, lost


def master_load() -> None:
    clients_program = Path(MARLA).parent / "examples" / "master_load"
    profile = "release" if Path(MARLA).parent.name == "release" else "dev"
    run(
        [
            "cargo",
            "build",
            "-q",
            f"--profile={profile}",
            "--workspace",
            "--example=master_load",
            f"--manifest-path={HERE}/../Cargo.toml",
        ]
    )
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    Path("items").write_text("".join(f"{item}\n" for item in range(TASKS)))
    rates, peaks, lost = zip(*(one_round(clients_program) for _ in range(ROUNDS)), strict=True)
    print(f"\none master, {CLIENTS} clients, {TASKS} tasks, a lease of {LEASE} (measured; median of {ROUNDS} rounds)")
    print(f"  {min(rates):.0f} to {max(rates):.0f} tasks a second, {max(peaks):.0f} MB resident")
    at_least("tasks a second", statistics.median(rates), 10_000)
    at_most("leases lost", sum(lost), 0)
    rate, _, lost_to_viewer = one_round(clients_program, is_greedy=True)
    print(f"  {rate:.0f} tasks a second while the whole report is fetched without pause (one round)")
    at_most("leases lost meanwhile", lost_to_viewer, 0)
