"""What the page says of a running job: its stages, its workers, and a master that stalls or is replaced."""

import contextlib
import re
import signal
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

from browsing import PIXELS, opened, opened_saved, page_address, running, words_on
from conftest import marla, wait_until
from playwright.sync_api import expect


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def assert_names_the_job(page):
    output, command, date = page.locator("#about dd").all_inner_texts()
    assert output.endswith("out") and "run each 'list<b>' -o out" in command
    shown = datetime.strptime(date.replace("Sept", "Sep"), "%d %b %Y, %H:%M:%S UTC").replace(tzinfo=UTC)
    assert abs(shown - datetime.now(UTC)) < timedelta(minutes=10)
    return date


def test_a_snapshot_a_new_master_on_the_same_port_and_a_stall_are_each_told_from_a_running_job(browser):
    Path("list<b>").write_text("a\n")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        listen = f"--listen=127.0.0.1:{probe.getsockname()[1]}"
    job = ["run", "each", "list<b>", "-o", "out", listen, "--", "sh", "-c", gate("gate")]
    with running(*job) as first, opened(browser, url := page_address(), timezone_id="UTC") as old_tab:
        expect(old_tab.locator("#stages")).to_contain_text("1 running")
        assert_names_the_job(old_tab)
        with opened_saved(browser, timezone_id="UTC") as saved:
            expect(saved.locator("#status")).to_have_text("snapshot")
            expect(saved.locator("#notice")).to_contain_text(f"as it was running on {assert_names_the_job(saved)}")
        assert url.split("=")[1] not in Path("saved.html").read_text()
        first.terminate()
        expect(old_tab.locator("#status")).to_have_text("stopped")
        first.wait(60)
        with running(*job) as second, opened(browser, page_address()) as page:
            expect(page.locator("#status")).to_have_text("running")
            expect(old_tab.locator("#notice")).to_contain_text("the page's address has changed")
            second.send_signal(signal.SIGSTOP)
            expect(page.locator("#status")).to_have_text("not answering")
            expect(page.locator("#notice")).to_contain_text("it may be paused")
            Path("gate").touch()
            second.send_signal(signal.SIGCONT)
            expect(page.locator("#status")).to_have_text("succeeded")
            expect(page.locator("#notice")).to_be_hidden()
            expect(page.locator("#runs td:first-child")).to_have_text(["1 cancelled", "2 finished"])
            assert all("run 1" in words_on(page, chart) for chart in ("timeline", "throughput", "ranks"))


def test_each_state_of_a_worker_has_the_words_that_marla_status_has(browser):
    Path("list").write_text("".join(f"{item}\n" for item in range(30)))
    program = (
        f'[ $MARLA_NODE != bad ] || exit 3; sleep 0.03; [ $0 != 29 ] || {{ touch "on-$MARLA_NODE"; {gate("gate")}; }}'
    )
    options = "--workers 0 --min-nodes 3 --cores 1 --policy marla --tasks 30 --strike-rule paper --lease 10m"
    with contextlib.ExitStack() as stack:
        master = stack.enter_context(
            running("run", "each", "list", "-o", "out", *options.split(), "--", "sh", "-c", program)
        )
        workers = {name: stack.enter_context(running("worker", "out", "--name", name)) for name in ("a", "b", "bad")}
        page = stack.enter_context(opened(browser, page_address()))

        def assert_state(name, words):
            expect(page.locator("#nodes")).to_contain_text(re.compile(f"{name} {words}"))
            assert re.search(f"^ {name} .* {words}", marla("status", "out").stdout, re.MULTILINE)

        expect(page.locator("#stages")).to_contain_text("29 of 30 units1 running")
        (busy,) = (path.name[3:] for path in wait_until("the last item", lambda: list(Path().glob("on-*"))))
        (idle,) = {"a", "b"} - {busy}
        for name, words in [("bad", "blacklisted"), (busy, "working"), (idle, "idle")]:
            assert_state(name, words)
        expect(page.locator("#figures")).to_contain_text("left")
        workers[idle].kill()
        workers[busy].send_signal(signal.SIGSTOP)
        assert_state(idle, "lost at .*: its worker ended")
        assert_state(busy, "silent for")
        assert "left" not in page.inner_text("#figures") + marla("status", "out").stdout
        workers[busy].send_signal(signal.SIGCONT)
        Path("gate").touch()
        expect(page.locator("#status")).to_have_text("succeeded")
        assert_state(idle, "lost at")
        expect(page.locator("#odd-nodes b")).to_have_text(["bad", idle])
        assert master.wait(60) == 0


def test_all_stages_are_shown_from_the_start_with_the_work_in_them_and_are_marked_in_the_charts(browser):
    Path("in").write_text("".join(f"{line:04}\n" for line in range(40)))
    programs = ["--mapper", f"{gate('map')}; cat", "--reducer", f"cat; {gate('reduce')}"]
    options = "--reducers 3 --workers 2 --min-nodes 2 --cores 2 --chunk-size 50"
    with (
        running("run", "stream", "in", "-o", "out", *options.split(), *programs),
        opened(browser, page_address()) as page,
    ):
        stages = page.locator("#stages")
        expect(stages).to_have_text(re.compile("map0 of 4 units. running.*reducenot startedassemblenot started"))
        assert "reduce: not started\nassemble: not started" in marla("status", "out").stdout
        Path("map").touch()
        working = r"0 of 3 units(, )?\d running, .*B read and written"
        expect(stages).to_contain_text(re.compile(f"reduce{working}assemblenot started"))
        expect(page.locator("#figures")).to_contain_text(re.compile(r"left\d"))
        assert re.search(f"^stream: running, .* left .*reduce: {working}", marla("status", "out").stdout, re.DOTALL)
        Path("reduce").touch()
        expect(page.locator("#status")).to_have_text("succeeded")
        assert "not started" not in stages.inner_text()
        for chart in ("timeline", "throughput", "ranks"):
            assert "map" in words_on(page, chart) and {"reduce", "assemble"} & set(words_on(page, chart)), chart
            assert page.evaluate(PIXELS, [chart, "text"]) > 50
