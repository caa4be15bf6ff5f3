"""Reading a saved page: finding the odd node and the failed item, on a phone and with the keyboard too."""

import re
from pathlib import Path

from browsing import PIXELS, opened_saved, words_on
from conftest import marla
from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}


def host(number):
    return f"physics-rack12-w{number}.cluster.example.org"


def test_one_slow_node_of_sixty_with_long_names_is_found_by_eye_by_filter_by_finger_and_by_keyboard(browser):
    Path("nodes.toml").write_text(
        "rate = '1MB'\n" + "".join(f"[[nodes]]\nname = '{host(number)}'\ncores = 1\n" for number in range(60))
    )
    Path("list").write_text("0.25\n" * 180)
    # Equal tasks give the slow node enough units to be judged by, however loaded the machine is.
    options = f"--cluster nodes.toml --min-nodes 60 --policy static --fault {host(53)}:slow=4"
    marla("run", "each", "list", "-o", "out", *options.split(), "--", "sleep", "{}")
    with opened_saved(browser) as page:
        rows = page.locator("#nodes tr")
        for place in (rows.nth(1), page.locator("#odd-nodes li").first):
            expect(place).to_contain_text(re.compile(rf"{host(53)} [\d.]+ times as slow"))
        labels = [word for word in words_on(page, "timeline") if "w" in word]
        assert labels[0] == "…w53…" and len(set(labels)) == len(labels) > 10
        expect(rows).to_have_count(1 + 50)
        page.get_by_role("button", name="Show all 60").press("Enter")
        expect(rows).to_have_count(1 + 60)
        expect(page.locator("#rank-legend")).to_contain_text("…w53…")
        for typed, count in [("W53", 1), ("w[50-59]", 10), ("w[1-3,7], W53", 5), ("w[0-4000000000]", 60), ("(w[", 0)]:
            page.locator("#filter").fill(typed)
            expect(page.locator("#matches")).to_have_text(f"{count} of 60 nodes" if count else "No node matches")
            expect(rows).to_have_count(1 + count)
        page.locator("#filter").fill("w[8-12]")
        for key, number in [("Tab", 8), ("ArrowDown", 9), ("ArrowDown", 10), ("ArrowUp", 9), ("Home", 9)]:
            page.keyboard.press(key)
            expect(page.locator("#tip")).to_contain_text(re.compile(rf"task \d+ on {host(number)}"))
        page.keyboard.press("Escape")
        expect(page.locator("#tip")).to_be_hidden()
    with opened_saved(browser, **PHONE) as page:
        page.locator("#timeline").tap(position={"x": 180, "y": 15})
        expect(page.locator("#tip")).to_contain_text(host(53))
        for mark in (page.locator("#tip"), page.locator("#nodes .faint").first):
            box = mark.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= 360
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_failed_items_are_listed_once_each_by_name_and_all_can_be_reached(browser):
    Path("list").write_text("".join(f"sample-{item}\n" for item in range(70)))
    program = 'echo "no data for $0" >&2; exit 3'
    marla("run", "each", "list", "-o", "out", "--keep-going", "--attempts", "2", "--", "sh", "-c", program, status=1)
    with opened_saved(browser) as page:
        expect(page.locator("#stages")).to_contain_text("0 of 70 units70 failed")
        page.get_by_role("button", name="Show all 70").first.click()
        entries = page.locator("#failed-units .entry").all_inner_texts()
        assert len(entries) == 70
        for item, entry in enumerate(entries):
            assert f"(sample-{item}) map; failed 2 times on w0; given up" in entry
            assert f"no data for sample-{item}" in entry


def test_the_throughput_of_items_that_print_and_end_together_is_in_items_and_has_no_spike(browser):
    Path("list").write_text("".join(f"{item}\n" for item in range(12)))
    options = "--workers 3 --min-nodes 3 --cores 4"
    marla("run", "each", "list", "-o", "out", *options.split(), "--", "sh", "-c", "sleep 1; echo $0")
    with opened_saved(browser) as page:
        levels = [float(word.split()[0]) for word in words_on(page, "throughput") if word.endswith("units/s")]
        # Twelve slots finish twelve items a second at best, and the axis ends at the next round number.
        assert 0 < max(levels) <= 15
        assert page.evaluate(PIXELS, ["throughput", "blue"]) > 5000
