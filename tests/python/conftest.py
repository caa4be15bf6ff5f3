import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy  # noqa: F401 (its library must be loaded before its threads can be limited)
import psutil
import pytest
import threadpoolctl

MARLA = os.environ.get("MARLA", str(Path(__file__).resolve().parents[2] / "target" / "debug" / "marla"))
PACKAGE = str(Path(__file__).resolve().parents[2] / "python")

# The package of this tree, with that program, here and in the scripts that tests start.
sys.path.insert(0, PACKAGE)
os.environ.update(MARLA=MARLA, PYTHONPATH=PACKAGE)

# Tests run side by side, and numpy's idle threads would spin on the cores that they need.
threadpoolctl.threadpool_limits(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def browser():
    # These are imported here so that the other tests run without Playwright.
    from browsing import bench_page
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, bench_page.launch(playwright) as browser:
        yield browser


def marla(*arguments, status=0, before=(), **environment):
    command = [*before, MARLA, *map(str, arguments)]
    ended = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | environment, check=False
    )
    assert status is None or ended.returncode == status, ended.stderr
    return ended


def report():
    return json.loads(Path("r.json").read_text())


def wait_until(what, condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def start_script(source, *arguments, **how):
    """Runs Python source as a script without a `__main__` guard, with the usual modules imported."""
    Path("script.py").write_text("import marla, os, signal, sys, time\n" + textwrap.dedent(source))
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | how
    return subprocess.Popen([sys.executable, "script.py", *map(str, arguments)], **how)


def run_script(source, *arguments, **environment):
    script = start_script(source, *arguments, env=os.environ | environment)
    printed, complaints = script.communicate(timeout=300)
    assert script.returncode == 0, complaints
    return printed.strip()


def processes_here():
    """The other processes in the test's folder, which is where all that a job starts runs."""
    found = [it for it in psutil.process_iter(["cwd", "cmdline"]) if it.info["cwd"] == os.getcwd()]
    return [it for it in found if it.pid != os.getpid()]


def leftovers():
    return [*processes_here(), *Path().glob(".marla-*")]
