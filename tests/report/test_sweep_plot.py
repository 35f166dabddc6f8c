import json
import xml.etree.ElementTree as ET

import pytest

from tcjax.cli import main
from tcjax.sweeps.estimates import Estimate
from tcjax.sweeps.summary import ArmSummary, Summary

USUAL = {"tcas.top_heads": 32, "tcas.margin": 0.2}


@pytest.fixture
def plotted(tmp_path):
    def plot(*changes):
        def arm(change):
            scores = {
                name: Estimate(60.0, 2.0, None, {0: 60.0}) for name in ("con/ground", "con/shifted/relative")
            }
            return ArmSummary(USUAL | change, {0: "run"}, scores, {}, {}, {}, [], 0)

        arms = {str(change): arm(change) for change in ({}, *changes)}
        (file := tmp_path / "sweep.json").write_text(
            json.dumps(Summary("tuning", "val.json", 9, 3, False, "{}", arms).to_json())
        )
        status = main(["analyze", "--sweep", str(file), "--plots", str(tmp_path), "--plot-format", "svg"])
        return status or {text.strip() for text in ET.parse(tmp_path / "sweep.svg").getroot().itertext()}

    return plot


def test_a_panel_for_each_setting_holds_the_arms_that_change_it_alone(plotted):
    texts = plotted({"tcas.top_heads": 16}, {"tcas.margin": 0.4}, {"tcas.top_heads": 48, "tcas.margin": 0.1})
    assert texts >= {*USUAL, "16", "32", "0.2", "0.4", "Ground", "S-Ground, relative"}
    assert not texts & {"48", "0.1"}


def test_a_sweep_without_a_curve_is_refused(plotted, capsys):
    assert plotted({"tcas.top_heads": 48, "tcas.margin": 0.1}) == 2
    assert "sweep.json: no two scored arms differ in one number alone" in capsys.readouterr().err
