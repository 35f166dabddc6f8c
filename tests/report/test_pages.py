"""The HTML pages, as headless Chromium shows them."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from tcjax.cli import main
from tcjax.report import preview
from tests.colours import colours, write_colours  # noqa: F401

MARKUP = '</script><img src=x onerror=alert(1)> "red" &amp; <!--'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    flags = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[f"--disable-{f}" for f in flags])


@pytest.fixture
def show(browser, colours):  # noqa: F811
    """Runs a command and opens its page, which must raise no error or dialog, and fetch nothing."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    for event in ("pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda r: r.url.startswith("data:") or r.url.endswith("page.html") or faults.append(r))

    def run(*words):
        assert main([*words, "--html", "page.html"]) == 0
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_function("[...document.querySelectorAll('video')].every(video => video.readyState > 1)")
        return page

    yield run
    page.close()
    assert not faults


def frame(page):
    """The video's time, and which of red, green and blue is the strongest there."""
    page.wait_for_function("!document.querySelector('video').seeking")
    return page.evaluate("""() => {
        const video = document.querySelector("video"), canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(video, 0, 0, 1, 1);
        const pixel = [...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)];
        return [video.currentTime, "rgb"[pixel.indexOf(Math.max(...pixel))]];
    }""")


def test_spans_seek_by_mouse_and_keyboard_and_text_stays_text(show, tiny_siglip):
    write_colours(Path("<i>.mp4"), ("green", 9), ("red", 3), ("blue", 4))
    Path("steps").write_text(f"{MARKUP}\nyellow\nblue")
    page = show("align", "<i>.mp4", "steps", "--run", str(tiny_siglip))
    assert (page.title(), page.locator("bdi").all_inner_texts()) == ("<i>.mp4", [MARKUP, "yellow", "blue"])
    assert page.locator(".absent").inner_text().endswith("not found")
    assert page.locator(".curve").count() == 3
    assert page.locator(".runs").get_attribute("d") == "M562.5,0.5 L750.0,0.5 M750.0,2.5 L1000.0,2.5"
    assert page.locator(".matrix img").evaluate("image => image.naturalHeight") == 3

    page.get_by_role("button", name=MARKUP).click()
    assert frame(page) == [9, "r"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert frame(page) == [12, "b"]
    page.keyboard.press("j")
    assert (frame(page), page.locator("#now").inner_text()) == ([7, "g"], "0:07.0")


def test_a_video_that_browsers_cannot_play_is_embedded_as_a_copy(show, tiny_siglip):
    with av.open("old.avi", "w") as container:
        stream = container.add_stream("mpeg4", 5, width=64, height=48)
        for shade in [(20, 220, 20)] * 20 + [(220, 20, 20)] * 10:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), shade, np.uint8))))
        container.mux(stream.encode())
    page = show("ground", "old.avi", MARKUP, "--run", str(tiny_siglip))
    assert "not every browser plays" in page.locator(".player").inner_text()
    page.locator(".span").first.click()
    assert frame(page) == [4, "r"]


def test_a_large_video_is_embedded_as_a_copy_of_bounded_length(colours, monkeypatch):  # noqa: F811
    path = write_colours(Path("long.mp4"), ("red", 60))
    assert preview.preview(path).note is None
    monkeypatch.setattr(preview, "MAX_BYTES", 1000)
    monkeypatch.setattr(preview, "_COPY_FRAMES", 30)
    assert "too large to embed, so this is a small, silent copy at 0.5 frames" in preview.preview(path).note


def test_the_evaluation_report(show, monkeypatch):
    def entry(sentence, span, shifted):
        probes = {"A": [f"again {sentence}"], "M": ["false"], "C": {"Y": ["Is it?"], "N": []}}
        labels = {"sentences": [sentence], "timestamps": [span], "shifted_timestamps": [shifted]}
        return {"duration": 30, **labels, "consistency_annotations": [probes]}

    videos = {
        "steadier": entry("opens", [0, 10], [1, 11]),
        "shaky": entry(MARKUP, [0, 10], [20, 30]),
        "missed": entry("shuts", [20, 30], [0, 10]),
    }
    Path("con.json").write_text(json.dumps(videos))
    model = "lambda _, p: ('No' if 'absent' in p else 'Yes') if 'yes or no' in p else '0 - 10 seconds'"
    Path("constant_model.py").write_text(f"answer = {model}")
    monkeypatch.syspath_prepend(".")
    page = show("eval", "--model", "constant_model.py:answer", "--annotations", "con.json")
    assert page.get_by_role("row", name="S-Ground").inner_text().split()[1:3] == ["33.34", "(50.00)"]
    assert page.locator("h3").all_inner_texts() == [MARKUP, "opens", "shuts"]
    assert page.locator("article").first.locator(".failed b").all_inner_texts() == [
        "✗ S-Ground",
        "✗ H-Verify",
    ]
