"""Runs of the grounder that commit 0449842 trained, with the answers that it gave. Never make them again.

In "own" the towers alone connect words and clips. In "shared" the features are in the text encoder's space.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.timeline import EventQuestion, Span


def unpacked(kind, folder):
    shutil.unpack_archive(Path(__file__).parent / f"grounder_0449842_{kind}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("kind", ["own", "shared"])
def test_it_gives_the_same_answers(kind, tmp_path):
    model, stored = tcjax.load(unpacked(kind, tmp_path)), np.load(tmp_path / "answers.npz")
    video, sentences = tcjax.Video("v", 96, stored["features"]), stored["sentences"].tolist()
    tables = [reading.log_probs for reading in model.model._read(video, sentences)]
    np.testing.assert_allclose(np.exp(tables), np.exp(stored["log_probs"]), atol=1e-4)

    found = model.ground(video, sentences)
    np.testing.assert_allclose([each.moments[0].span for each in found], stored["spans"])
    np.testing.assert_allclose([each.relevance for each in found], stored["relevance"], atol=1e-4)
    np.testing.assert_allclose([each.probability for each in found], stored["present"], atol=1e-4)

    questions = [EventQuestion(sentence, Span(*span)) for sentence in sentences for span in stored["asked"]]
    chances = [verdict.probability for verdict in model.verify(video, questions)]
    np.testing.assert_allclose(chances, stored["verdicts"].ravel(), atol=1e-4)
