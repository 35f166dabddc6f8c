import math

import pytest

from tcjax.decoding.steps import in_order
from tcjax.timeline import Grounding, Moment
from tcjax.timeline.chains import alignment_cost


def groundings(*spans):
    return [Grounding([Moment(*span)] if span else [], text="words") for span in spans]


def test_the_most_steps_that_follow_one_another_are_kept():
    steps = in_order(groundings((40, 50), (0, 12), None, (8, 20), (30, 25), (22, 30)))
    spans = [step.moments[0].span if step.present else None for step in steps]
    assert spans == [None, (0, 10), None, (10, 20), None, (22, 30)]
    assert {step.text for step in steps} == {"words"}


def test_the_cost_counts_steps_and_not_seconds():
    assert alignment_cost(groundings((0, 1, 0.5))) == pytest.approx(math.log(2), abs=0.02)
    assert alignment_cost(groundings((0, 900, 0.5), (900, 901, 0.5))) == pytest.approx(math.log(2), abs=0.02)
    half_missing = alignment_cost(groundings((0, 1, 1.0), None))
    assert alignment_cost(groundings((0, 1, 0.3))) < half_missing < alignment_cost(groundings((0, 1, 0.03)))
