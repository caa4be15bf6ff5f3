"""The page of a job that had several runs or went badly, and its diagnosis, in a real browser."""

import contextlib
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from browsing import PIXELS, opened, opened_saved, page_address, running
from conftest import MARLA, marla, processes_here, report, wait_until
from playwright.sync_api import expect

# The last item waits for the gate, so no run can finish the job before it is meant to.
ITEM = '[ "$0" != 119 ] || until [ -e gate ]; do sleep 0.05; done; sleep 0.05; echo "$0"'
TROUBLED = "run each list -o out --report r.json --workers 5 --cores 1"
FAULTS = ["--fault=w1:slow=5", "--fault=w2:fail", "--fault=w3:crash@attempt=2"]
FINDINGS = [r"w1 took [\d.]+ times as long", r"w2 failed \d+ attempts and was blacklisted", "w3 crashed or fell silent"]


def status():
    return json.loads(marla("status", "out", "--json", status=None).stdout or "null")


@contextlib.contextmanager
def run_until(what, holds, *arguments):
    """Starts a master, and gives it once its own report `holds`."""
    with running(*arguments) as master:
        wait_until(what, lambda: (now := status()) and now["status"] == "running" and holds(now))
        yield master
    wait_until("the workers to end", lambda: not any(MARLA in it.info["cmdline"] for it in processes_here()))


def test_a_job_with_a_slow_a_failing_and_a_crashed_node_is_shown_whole_after_two_resumes(browser):
    Path("list").write_text("".join(f"{item}\n" for item in range(120)))
    options, program = [*TROUBLED.split(), *FAULTS], ["--", "sh", "-c", ITEM]
    command = options + program

    def has_done_its_part(now):
        return now["stages"] and now["stages"][0]["finished_units"] == 119

    with run_until("all but the last item", has_done_its_part, *options, "--min-nodes=5", *program) as master:
        with opened(browser, page_address()) as page:
            for finding in FINDINGS:
                expect(page.locator("#causes")).to_contain_text(re.compile(finding))
        marla("cancel", "out")
        master.wait(60)
    first = report()
    with run_until("the second run", lambda now: now["attempts"], *command) as master:
        with opened(browser, page_address()) as page:
            expect(page.locator("#failures")).to_contain_text("an injected fault")
        master.send_signal(signal.SIGKILL)
    # Its last line is torn, as by a crash of the master's node.
    log = Path(".marla/out/events-2")
    log.write_bytes(log.read_bytes()[:-9])
    second = status()
    Path("gate").touch()
    said = marla(*command).stderr

    third, times = report(), [first["seconds"], second["seconds"], report()["seconds"]]
    assert Path("out").read_text() == Path("list").read_text()
    assert [run["ending"] for run in third["runs"]] == ["cancelled", "killed", "finished"]
    assert [run["seconds"] for run in third["runs"]] == pytest.approx(times)
    went_wrong = [it["node"] for it in first["attempts"] if it["outcome"] in ("failed", "lost")]
    assert [it["node"] for it in third["runs"][0]["failed_attempts"]] == went_wrong and "w2" in went_wrong
    assert [node["name"] for node in third["runs"][0]["nodes"]] == ["w0", "w1", "w2", "w3", "w4"]
    # The fields of the first release are still those of the latest run.
    assert sum(it["units"] for it in third["attempts"] if (it["stage"], it["outcome"]) == ("map", "done")) == 1
    for words in (said, marla("report", "out").stdout):
        assert all(re.search(finding, words) for finding in FINDINGS), words
        assert "run 2: killed without a word" in words and "add cores" not in words
    with opened_saved(browser) as page:
        for finding in FINDINGS:
            expect(page.locator("#causes")).to_contain_text(re.compile(finding))
        shown = re.search(r"time\s*([\d.]+) s", page.locator("#figures").inner_text())[1]
        assert float(shown) == pytest.approx(sum(times), abs=1 if sum(times) >= 10 else 0.06)
        expect(page.locator("#runs")).to_contain_text(re.compile("cancelled.*killed.*finished"))
        whole = json.loads(page.locator("#report").text_content())
        assert len(whole["attempts"]) == sum(len(run["attempts"]) for run in (first, second, third))
        assert whole["attempts"][-1]["start"] == pytest.approx(sum(times[:2]) + third["attempts"][-1]["start"])
        assert page.evaluate(PIXELS, ["timeline", "red"]) > 0
        expect(page.locator("#strikes")).to_contain_text("an injected fault")
        expect(page.locator("#strikes")).not_to_contain_text("from an earlier run")


def test_more_threads_than_cores_are_not_taken_for_slow_storage(browser):
    marla("gen", "text", "--bytes", "2MB", "-o", "text")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    options = "-o out --overwrite --report r.json --cores 16 --chunk-size 250kB"
    # The input grows until the job is long enough to be diagnosed, however quick the machine and the build are.
    copies, seconds = 1, 0.5
    while seconds < 1:
        copies = round(copies * min(1.4 / seconds, 20))
        marla("run", "word-count", *["text"] * copies, *options.split(), before=one_core)
        seconds = report()["seconds"]
    with opened_saved(browser) as page:
        expect(page.locator("#causes")).to_contain_text("16 threads shared 1 core on the master's machine, and waited")
        expect(page.locator("#causes")).not_to_contain_text("storage gave")


def test_the_advice_for_fewer_units_than_cores_helps_when_it_is_followed(browser):
    Path("in").write_text("a line\n" * 640)
    job = ["run", "stream", "in", "--workers=2", "--min-nodes=2", "--cores=4", "--mapper", "sleep $PAUSE; wc -l"]

    def virtual_time(output):
        """How long eight cores take for these chunks, if each line takes the same time."""
        cores, chunks = [0] * 8, [int(lines) for lines in Path(output).read_text().split()]
        for lines in chunks:
            cores[cores.index(min(cores))] += lines
        assert sum(chunks) == 640
        return max(cores)

    marla(*job, "-o", "out", "--chunk-size", "2240", PAUSE="1")
    with opened_saved(browser) as page:
        expect(page.locator("#causes")).to_contain_text("map had only 2 units for 8 cores")
        words = page.locator("#causes").inner_text()
    assert "--tasks" not in words and "fewer cores" not in words
    marla(*job, "-o", "advised", "--chunk-size", re.search(r"ower --chunk-size to (\S+B)", words)[1], PAUSE="0")
    assert (virtual_time("out"), virtual_time("advised")) == (320, 80)


def test_results_that_verify_catches_are_shown_as_wrong_and_the_bar_keeps_its_length(browser):
    for seed, name in enumerate(["A.npy", "B.npy"]):
        marla("gen", "matrices", "--count", 200, "--seed", seed, "-o", name)
    options = "--workers 2 --min-nodes 2 --policy static --verify --fault w1:corrupt --report r.json"
    marla("run", "matmul", "A.npy", "B.npy", "-o", "out", *options.split())
    spoiled = [it for it in report()["attempts"] if (it["node"], it["stage"], it["origin"]) == ("w1", "map", "first")]
    assert [it for it in report()["attempts"] if "wrong_units" in it] == spoiled != []
    with opened_saved(browser) as page:
        expect(page.locator("#causes")).to_contain_text(f"w1 gave {spoiled[0]['units']} wrong result")
        expect(page.locator("#timeline-legend")).to_contain_text("wrong results 1")
    # The log is cut back to the moment at which the first results were taken back.
    log = Path(".marla/out/events-1")
    log.write_text(re.match(r'(?s).*?"reopened".*?\n', log.read_text())[0])
    stage = status()["stages"][0]
    assert stage["finished_units"] < stage["units"]
    with opened_saved(browser) as page:
        bar = page.locator("#stages .bar").first
        filled = sum(part.bounding_box()["width"] for part in bar.locator("> *").all())
        assert filled == pytest.approx(bar.bounding_box()["width"], abs=2)
        expect(page.locator("#stages")).to_contain_text("to be redone")


def test_a_placement_whose_cache_folder_is_gone_shows_that_nothing_was_read_locally(browser):
    Path("in").write_text("a line\n" * 1000)
    marla("place", "in", "-o", "placed.json", "--cache-dir", Path("cache").resolve(), "--workers", 2)
    shutil.rmtree("cache")
    marla("run", "stream", "in", "-o", "out", "--workers", 2, "--placement", "placed.json", "--mapper", "cat")
    with opened_saved(browser) as page:
        expect(page.locator("#nodes")).to_contain_text("copies missing or damaged")
        assert set(re.findall(r"(\d+)% read locally", page.locator("#nodes").inner_text())) == {"0"}
