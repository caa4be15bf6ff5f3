"""A sweep's tables and plots, read by pandas and an XML parser, and its page in a browser."""

import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from conftest import marla

NOISY = """repeats = {repeats}
[set]
job = "each"
size = 64
model = {{ unit-cost = "1s", spread = 0.2 }}
[grid]
workers = [1, 2]
name = [{names}]
"""
# Student's t at 97.5%, from printed tables, by the number of runs.
T = {2: 12.706, 3: 4.303, 10: 2.262}


def simulate(names, repeats=3):
    tables = [f"{{ label = {json.dumps(name)}, tasks = {4 + place} }}" for place, name in enumerate(names)]
    Path("grid.toml").write_text(NOISY.format(repeats=repeats, names=", ".join(tables)))
    marla("simulate", "grid.toml", "-o", "out")
    return pd.read_csv("out/runs.csv"), pd.read_csv("out/summary.csv")


@pytest.mark.parametrize("repeats", T)
def test_the_summary_is_what_pandas_makes_of_the_runs(repeats):
    runs, summary = simulate(["a", "b"], repeats)
    assert len(runs) == 4 * repeats and runs.seconds.dtype == float and set(runs["mode"]) == {"simulated"}
    expected = runs.groupby(["workers", "name"]).seconds.describe()
    found = summary[summary.measure == "seconds"].set_index(["workers", "name"])
    assert expected["std"].min() > 0.01
    np.testing.assert_allclose(found[["runs", "mean", "sd", "min", "q1", "median", "q3", "max"]], expected, rtol=1e-6)
    half = T[repeats] * expected["std"] / np.sqrt(repeats)
    np.testing.assert_allclose(found.ci95_high - found["mean"], half, rtol=1e-3)
    np.testing.assert_allclose(found["mean"] - found.ci95_low, half, rtol=1e-3)


def test_names_stay_text_in_tables_and_plots():
    formulas, others = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"], ['a,"b"\nc', "<script>&\x1b[2J", "größe"]
    for table in simulate(formulas + others):
        assert list(table["name"].unique()) == [f"'{name}" for name in formulas] + others
    plot = ElementTree.parse("out/plots/seconds.svg").getroot()
    assert not [element for element in plot.iter() if element.tag.endswith("script")]
    texts = [text.strip() for text in plot.itertext()]
    assert {"=1+1", "<script>& [2J", "größe", "workers", "job time (s)"} <= set(texts)
    assert any(text.startswith("simulated; means of 3 runs") for text in texts)


def places_of_texts(plot):
    texts = ElementTree.parse(f"out/plots/{plot}.svg").iterfind("{*}text")
    return {text.text.strip(): (float(text.get("x")), float(text.get("y"))) for text in texts}


def test_a_heat_map_and_logarithmic_axes_put_values_in_their_places():
    Path("grid.toml").write_text("""repeats = 1
[set]
job = "each"
cores = 1
model = { task-cost = 0, stage-cost = 0 }
[grid]
size = [3, 30, 1500]
model.unit-cost = ["7ms", "11ms"]
[[plot]]
name = "heat"
heat = "seconds"
x = "size"
y = "model.unit-cost"
[[plot]]
name = "log"
x = "size"
series = "model.unit-cost"
log = ["x", "y"]
""")
    marla("simulate", "grid.toml", "-o", "out")
    heat, log = places_of_texts("heat"), places_of_texts("log")
    for cell, size, cost in [("0.210", "30", "7ms"), ("0.330", "30", "11ms"), ("0.0330", "3", "11ms")]:
        assert math.dist(heat[cell], (heat[size][0], heat[cost][1])) < 3
    assert log["1500"][0] - log["30"][0] == pytest.approx(math.log10(50) * (log["30"][0] - log["3"][0]), abs=3)
    assert log["0.1"][1] - log["1"][1] == pytest.approx(log["1"][1] - log["10"][1], abs=2)
    assert {"model.unit-cost", "size (items)"} <= set(heat)


def test_the_page_stands_alone_and_shows_names_as_text(browser):
    names = ["</pre></svg><script>document.title = 'run'</script>", "<img src=x> &amp;"]
    runs, _ = simulate(names)
    Path("out/index.html").rename("alone.html")
    with browser.new_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(Path("alone.html").absolute().as_uri())
        assert fetched == [page.url] and page.title() == "grid" and page.locator("script, img").count() == 0
        assert page.locator("figure svg").count() == 1
        assert page.locator("pre").text_content() == Path("grid.toml").read_text()
        cells = page.locator("table").first.locator("tbody tr").first.locator("td").all_text_contents()
        assert cells[:3] == ["1", names[0], "3"]
        assert float(cells[3].split()[0]) == pytest.approx(runs.seconds[:3].mean(), rel=0.005)
