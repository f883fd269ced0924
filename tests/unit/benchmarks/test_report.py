"""The verdicts and the chart say what the samples say, and nothing where there are none."""

from xml.etree import ElementTree

import pytest

from benchmarks.harness import chart, report
from benchmarks.harness.conditions import Conditions
from benchmarks.harness.figures import Comparison, Figures


@pytest.fixture
def comparison():
    tools = {
        "muster": Figures("ours", "today", {"launch": [30, 90, 36], "exec": [4], "status": [1]}, ["ssh", "python"]),
        "bare": Figures("bare", "today", {"launch": [30]}),
        "ray": Figures("ray <up>", "today", {"launch": [72], "exec": [2]}),
        "skypilot": Figures("sky", "yesterday", problems=["it is not installed"]),
    }
    return Comparison(Conditions(), "2 cores", tools)


def verdicts(comparison):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.describe(comparison).splitlines()]
    return {(row[0], row[1]): (row[3], row[4]) for row in rows if row}


def test_targets_are_judged_by_medians(comparison):
    found = verdicts(comparison)
    assert found["Cold launch", "bare"] == ("1.200 times", "met")
    assert found["Run `true`", "ray <up>"] == ("2.000 times", "MISSED")
    assert found["Left running", ""] == ("ssh, python", "MISSED")


def test_a_peer_that_did_not_run_gives_no_verdict(comparison):
    assert verdicts(comparison)["Status", "sky"] == ("", "not measured")
    assert "it is not installed" in report.describe(comparison)
    assert "sky is from the run of yesterday" in report.describe(comparison)


def test_the_chart_has_a_bar_in_proportion_for_each_median(comparison):
    bars = ElementTree.fromstring(chart.draw(comparison)).findall("{*}rect[@class]")
    shares = [int(bar.get("width")) / chart.LONGEST_BAR for bar in bars]
    assert shares == pytest.approx([36 / 72, 30 / 72, 1, 1, 2 / 4, 1], abs=0.01)


def test_saved_figures_come_back_the_same(comparison, tmp_path):
    comparison.save(tmp_path / "figures.json")
    assert Comparison.load(tmp_path / "figures.json") == comparison
