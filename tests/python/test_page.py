"""The page in a real browser, live and saved; and the other routes that its token opens."""

import json
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from browsing import PIXELS, bench_page, opened, opened_saved, page_address
from conftest import MARLA, marla, report, wait_until
from playwright.sync_api import expect

HOSTILE = '</script><img src=x onerror=alert(1)>\x1b[31m"\\\u202e'
AS_TEXT = '</script><img src=x onerror=alert(1)>\\u{1b}[31m"\\\\u{202e}'
NODE = f"node{HOSTILE}"
# The hostile node fails all that it is given. The last chunk waits for the gate.
MAPPER = """read line; case $MARLA_NODE in node*) echo "stderr$HOSTILE in $MARLA_INPUT" >&2; exit 3;; esac
[ "$line" != 0059 ] || until [ -e gate ]; do sleep 0.05; done; sleep 0.1; echo "$line"
"""


@pytest.fixture
def job(monkeypatch):
    """The master and the page's address, once a node has crashed and another is blacklisted."""
    monkeypatch.setenv("HOSTILE", HOSTILE)
    Path("in").mkdir()
    Path("in", "file<img src=x>\x1b[1m").write_text("".join(f"{line:04}\n" for line in range(60)))
    options = "--workers 3 --min-nodes 4 --cores 1 --chunk-size 5 --fault w2:crash@attempt=2 --report r.json"
    command = [MARLA, "run", "stream", "in", "-o", "out", *options.split(), "--mapper", MAPPER]
    with open("said", "w") as said:
        master = subprocess.Popen(command, stderr=said)
    worker = subprocess.Popen([MARLA, "worker", "out", "--name", NODE], stderr=subprocess.DEVNULL)
    try:
        yield master, page_address()
    finally:
        for process in (master, worker):
            process.terminate()
            process.wait(60)


def get(url, path):
    address, token = url.split("/?token=")
    request = urllib.request.Request(address + path, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
        return answer.read().decode()


def wait_at_gate(url):
    def look():
        status = json.loads(get(url, "/status"))
        return [stage["finished_units"] for stage in status["stages"]] == [59] and status

    return wait_until("the gate", look)


def assert_faults_are_shown_as_text(page):
    expect(page.locator("#strikes")).to_contain_text(f"node{AS_TEXT} 3 strikes, blacklisted")
    expect(page.locator("#nodes")).to_contain_text(f"node{AS_TEXT}")
    expect(page.locator("#failures")).to_contain_text(f"stderr{AS_TEXT}")
    expect(page.locator("#failures")).to_contain_text("file<img src=x>\\u{1b}[1m")
    expect(page.locator("#failures")).to_contain_text("on w2 lost")
    expect(page.locator("#failed-units")).to_contain_text(f"on node{AS_TEXT}; not given up")
    expect(page.locator("#counters")).to_contain_text("fault w2:crash@attempt=2")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    for canvas, colour in [("timeline", name) for name in ("blue", "red", "pink", "amber")] + [("ranks", "purple")]:
        assert page.evaluate(PIXELS, [canvas, colour]) > 10, (canvas, colour)
    assert page.evaluate(PIXELS, ["throughput", "blue"]) > 100


def test_the_live_page_follows_a_job_with_faults_and_the_saved_one_shows_the_same_offline(browser, job):
    master, url = job
    with opened(browser, url) as page:
        expect(page.locator("#stages")).to_contain_text("59 of 60 units")
        expect(page.locator("#status")).to_have_text("running")
        expect(page.locator("#figures")).to_contain_text("left")
        expect(page.locator("#timeline-legend")).to_contain_text("failed")
        assert_faults_are_shown_as_text(page)
        Path("gate").touch()
        expect(page.locator("#status")).to_have_text("succeeded")
        assert master.wait(60) == 0
        live = page.locator("main").inner_text()
    assert report()["diagnosis"]["finding"].replace(HOSTILE, AS_TEXT) in live
    marla("report", "out", "--html", "saved.html")
    saved = Path("saved.html").resolve().as_uri()
    assert url.split("=")[1] not in Path("saved.html").read_text()
    with opened(browser, saved, offline=True) as page:
        assert page.locator("main").inner_text() == live
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        box = page.locator("#timeline").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 22 + 1.5 * 24)
        expect(page.locator("#tip")).to_contain_text("on w0")
        page.locator("#filter").fill("w1")
        expect(page.locator("#nodes tr")).to_have_count(2)
        assert page.evaluate(PIXELS, ["timeline", "red"]) == 0
    with opened(browser, saved, offline=True, color_scheme="dark", viewport={"width": 360, "height": 700}) as page:
        assert_faults_are_shown_as_text(page)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_live_page_names_a_long_run_while_it_lasts(browser, job):
    master, url = job
    with opened(browser, url) as page:
        expect(page.locator("#alerts")).to_contain_text(re.compile(r"file<img src=x>.* has been running on w\d for"))
        Path("gate").touch()
        expect(page.locator("#alerts")).to_contain_text(re.compile(r"ran on w\d for"))
    assert master.wait(60) == 0


def test_the_live_page_shows_an_outage_and_its_end(browser, monkeypatch):
    monkeypatch.setenv("HOSTILE", HOSTILE)
    Path("list").write_text("".join(f"{item}\n" for item in range(100)))
    program = '[ $0 -lt 9 -o -e back ] || { echo "$HOSTILE" >&2; exit 3; }'
    master = subprocess.Popen([MARLA, "run", "each", "list", "-o", "out", "-q", "--", "sh", "-c", program])
    try:
        with opened(browser, page_address()) as page:
            expect(page.locator("#alerts")).to_contain_text("held back and probing for")
            expect(page.locator("#alerts")).to_contain_text(AS_TEXT)
            Path("back").touch()
            expect(page.locator("#alerts")).to_contain_text("at once over after")
    finally:
        master.terminate()
        master.wait(60)


def test_the_live_page_says_when_its_master_is_gone_and_keeps_what_it_had(browser, job):
    master, url = job
    with opened(browser, url) as page:
        expect(page.locator("#stages")).to_contain_text("of 60 units")
        master.send_signal(signal.SIGKILL)
        expect(page.locator("#notice")).to_contain_text("The master does not answer")
        expect(page.locator("#status")).to_have_text("unknown")
        expect(page.locator("#nodes")).to_contain_text("w0")
    with opened_saved(browser) as page:
        expect(page.locator("#error")).to_have_text("its master died")


def test_promtool_accepts_the_metrics_and_they_agree_with_the_report_and_the_manual(job):
    _, url = job
    status, metrics = wait_at_gate(url), get(url, "/metrics")
    assert shutil.which("promtool"), "promtool is not on PATH; tests/full installs it"
    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    samples = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#"))
    failed = sum(attempt["outcome"] == "failed" for attempt in status["attempts"])
    assert samples['marla_attempts_total{outcome="failed"}'] == str(failed) != "0"
    assert samples['marla_stage_finished_units{stage="map"}'] == "59"
    assert samples[f"marla_node_strikes_total{{node={json.dumps('node' + AS_TEXT)}}}"] == "3"
    manual = (Path(__file__).resolve().parents[2] / "docs" / "watching.md").read_text()
    assert {name.split("{")[0] for name in samples} == set(re.findall(r"`(marla_\w+)`", manual))


def test_the_status_route_leaves_attempts_out_on_request(job):
    _, url = job
    attempts = wait_at_gate(url)["attempts"]
    assert json.loads(get(url, "/status?attempts=none"))["attempts"] == []
    later = json.loads(get(url, "/status?attempts=5"))["attempts"]
    assert [attempt["start"] for attempt in later] == [attempt["start"] for attempt in attempts[5:]] != []


def test_a_report_of_a_thousand_nodes_is_drawn_whole(browser):
    bench_page.write_large_job(Path("large"))
    marla("report", "large", "--html", "large.html")
    with opened(browser, Path("large.html").resolve().as_uri(), offline=True) as page:
        expect(page.locator("#figures")).to_contain_text("nodes1,000cores8,000attempts100,000")
        legend = page.locator("#timeline-legend li").all_inner_texts()
        assert sum(int(item.split()[1].replace(",", "")) for item in legend) == 100_000
        for colour in ("blue", "red", "teal", "purple"):
            assert page.evaluate(PIXELS, ["timeline", colour]) > 100, colour
        page.locator("#filter").fill("node999")
        expect(page.locator("#nodes tr")).to_have_count(2)
