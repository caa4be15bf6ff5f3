"""A sweep's tables and plots, read by pandas and an XML parser."""

import json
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
