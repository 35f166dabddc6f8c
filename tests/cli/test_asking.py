"""`ground`, `verify`, `align` and `search`, on real video files."""

import base64
import io
import json
import re
import subprocess
import sys
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tcjax.cli import main
from tcjax.media.timed_text import Cue, read_cues, srt
from tcjax.media.video_files import probe
from tcjax.media.video_writer import write_video
from tcjax.models.chat_model import TextModel
from tcjax.pretrained.siglip_encoder import SiglipEncoder
from tcjax.timeline import iou
from tests.colours import colours, write_colours  # noqa: F401

VIDEO = "vidéo à moi.mp4"


@pytest.fixture
def tcjax(colours, capsys):  # noqa: F811
    write_colours(Path(VIDEO), ("grey", 9), ("red", 3), ("blue", 4), ("grey", 1), ("red", 2))
    Path("steps.txt").write_text("1. <b>red</b>\n2. yellow\n3. blue\n")

    def run(*words, status=0, model=colours):
        assert main([*words, "--run", model]) == status
        out, err = capsys.readouterr()
        return SimpleNamespace(out=json.loads(out) if "--json" in words and out else out, err=err)

    return run


def brief(entries):
    return [(entry["start"], entry["end"], entry["present"]) for entry in entries]


def test_ground(tcjax, monkeypatch):
    blue, red, yellow = tcjax("ground", VIDEO, "blue", "--json", "red", "yellow").out
    assert " ".join(blue) == "sentence start end score present alternatives probability occurrences"
    assert brief([blue]) == [(12, 16, True)]
    assert {(span["start"], span["end"]) for span in (red, red["alternatives"][0])} == {(9, 12), (17, 19)}
    assert not yellow["present"]
    assert 0 <= yellow["start"] < yellow["end"] <= 19

    monkeypatch.setattr(SiglipEncoder, "image_stream", lambda *_: pytest.fail("it encoded the video again"))
    table = tcjax("ground", VIDEO, "[bold]blue\x1b", "yellow", "--top", "1").out.splitlines()
    assert table[-2].split()[:3] == ["[bold]blue\\x1b", "0:12.0", "0:16.0"]
    assert "seems absent" in table[-1]


@pytest.mark.parametrize(
    ("stretches", "fps", "span"),
    [
        ([("red", 0.4)], 10, (0, 0.4)),
        ([("red", 3.1)], 10, (0, 3.1)),
        ([("grey", 500), ("red", 10), ("grey", 90)], 0.5, (500, 510)),
        ([("grey", 10), ("red", 2), ("grey", 1)], 30000 / 1001, (10, 12)),
    ],
)
def test_lengths_and_frame_rates(tcjax, stretches, fps, span):
    write_colours(Path("v.mp4"), *stretches, fps=fps)
    assert brief(tcjax("ground", "v.mp4", "red", "--json").out) == [(*span, True)]


def test_verify(tcjax):
    assert "within 0:12.0–0:16.0: yes" in tcjax("verify", VIDEO, "blue", "0:12", "16s").out
    assert brief([tcjax("verify", VIDEO, "blue", "0", "11", "--json").out]) == [(0, 11, False)]
    assert brief([tcjax("verify", VIDEO, "blue", "--json", "--html", "page.html").out]) == [(0, 19, True)]
    assert "<svg" in Path("page.html").read_text()


def test_steps_that_never_happen_are_not_found(tcjax):
    Path("absent.txt").write_text("yellow\ngreen")
    assert [step["present"] for step in tcjax("align", VIDEO, "absent.txt", "--json").out] == [False, False]


def test_steps_that_were_written_beside_the_video_are_not_its_speech(tcjax):
    Path(VIDEO).with_suffix(".en.srt").write_text("1\n0:01 --> 0:02\nOur budget is tight.")
    tcjax("align", VIDEO, "steps.txt", *(f"--{kind}={Path(VIDEO).stem}.{kind}" for kind in ("vtt", "srt")))
    shown = tcjax("ground", VIDEO, "budget").out
    assert 'speech: "Our budget' in shown
    assert "read from vidéo à moi.en.srt" in shown


def test_a_mention_does_not_override_the_picture(tcjax):
    Path("said.srt").write_text("1\n0:01 --> 0:02\nNo red today.\n\n2\n0:13 --> 0:14\nI love blue.")
    found = tcjax("ground", VIDEO, "blue", "the first red", "--subtitles", "said.srt", "--json").out
    assert brief(found) == [(12, 16, True), (9, 12, True)]


def test_clips_of_two_videos_of_one_name_are_both_kept(tcjax):
    for day, seconds in {"day1": 2, "day2": 3}.items():
        write_colours(Path(day, "GOPR0001.mp4"), ("red", seconds), ("grey", 5))
    for day in ("day1", "day2", "day1", "day2"):
        tcjax("ground", f"{day}/GOPR0001.mp4", "red लाल", "--clips", "found")
    assert sorted(probe(clip).duration for clip in Path("found").glob("*_red-लाल*")) == [2, 3]


def test_a_page_holds_only_the_stretch_that_was_asked_about(tcjax):
    said = tcjax("ground", VIDEO, "blue", "--from", "11", "--to", "17", "--html", "page.html").err
    Path("held.mp4").write_bytes(
        base64.b64decode(re.findall('video/mp4;base64,(.*?)"', Path("page.html").read_text())[0])
    )
    assert (probe("held.mp4").duration, "holds the video from 0:11.0–0:17.0" in said) == (6, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_piped_questions_are_read_as_a_file_is(tcjax, monkeypatch, encoding):
    piped = io.BytesIO("the first red\r\na blue café\r\n".encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    shown = tcjax("ground", VIDEO).out
    assert '"the first red" was read as: the first of ([red])' in shown
    assert "a blue café" in shown


def test_align_writes_the_steps_that_happen(tcjax):
    files = ["--vtt", "a.vtt", "--srt", "a.srt", "--chapters", "a.txt"]
    steps = tcjax("align", VIDEO, "steps.txt", "--json", *files).out
    assert brief(steps) == [(9, 12, True), (12, 12, False), (12, 16, True)]
    assert read_cues("a.vtt") == read_cues("a.srt") == [(9, 12, "<b>red</b>"), (12, 16, "blue")]
    assert Path("a.txt").read_text() == "0:00 Start\n0:09 <b>red</b>\n0:12 blue\n"
    assert "not found" in tcjax("align", VIDEO, "steps.txt").out


def test_search_minds_order_not_length_and_goes_on_past_a_broken_file(tcjax):
    Path("all/deep").mkdir(parents=True)
    write_colours(Path("all/backwards.mp4"), ("blue", 9), ("red", 9))
    write_colours(Path("all/deep/long.mp4"), ("grey", 50), ("red", 2), ("grey", 9), ("blue", 2), fps=2)
    write_colours(Path("all/short.mp4"), ("red", 2), ("blue", 2))
    write_colours(Path("all/other.mp4"), ("green", 1))
    Path("all/broken.mp4").write_bytes(Path(VIDEO).read_bytes()[:2000])
    result = tcjax("search", "all", "It is red. Then blue.", "--json", "--html", "best.html")
    assert [Path(match["video"]).stem for match in result.out] == ["short", "long", "backwards", "other"]
    assert result.out[1]["cost"] < 0.1 < 1 < result.out[2]["cost"]
    assert brief(result.out[1]["moments"]) == [(50, 52, True), (61, 63, True)]
    assert "warning: all/broken.mp4: the video is cut short" in result.err
    assert "<h1>short.mp4</h1>" in Path("best.html").read_text()
    table = tcjax("search", "all", "green", "--top", "1").out
    assert "1 could not be read" in table
    assert table.splitlines()[-1].split()[:3] == ["other.mp4", "0:00.0", "0:01.0"]


def spans(entry):
    return [(found["start"], found["end"]) for found in entry["occurrences"]]


def test_every_occurrence_is_listed_and_written(tcjax):
    outputs = "--clips", "found", "--srt", "a.srt", "--chapters", "a.txt"
    result = tcjax("ground", VIDEO, "../red", "yellow", *outputs)
    red, again, yellow = (line.split() for line in result.out.splitlines()[-3:])
    assert (red[:3], again[:3]) == (["../red", "0:09.0", "0:12.0"], ["and", "0:17.0", "0:19.0"])
    assert float(yellow[-1]) < 0.5 < float(again[-1])
    assert read_cues("a.srt") == [(9, 12, "../red"), (17, 19, "../red")]
    assert Path("a.txt").read_text() == "0:00 Start\n0:09 ../red\n0:17 ../red\n"
    clips = {path.name: probe(path).duration for path in Path("found").iterdir()}
    assert clips == {"vidéo-à-moi_000m09.0s_red.mp4": 3, "vidéo-à-moi_000m17.0s_red.mp4": 2}
    assert result.err.count("Whisper") == 1
    tcjax("align", VIDEO, "steps.txt", "--clips", "steps")
    assert [probe(path).duration for path in sorted(Path("steps").iterdir())] == [3, 4]


def test_time_words_and_windows(tcjax):
    sentences = "the second time it is red", "red before blue", "what happens after the first red"
    found = tcjax("ground", VIDEO, *sentences, "--json").out
    assert list(map(spans, found)) == [[(17, 19)], [(9, 12)], [(12, 16)]]
    assert "was read as: [red] before [blue]" in tcjax("ground", VIDEO, sentences[1]).out
    assert len(spans(*tcjax("ground", VIDEO, sentences[0], "--literal", "--json").out)) == 2
    assert spans(*tcjax("ground", VIDEO, "the first red", "--from", "0:13", "--json").out) == [(17, 19)]
    window = "--from", "10.2", "--to", "15", "--json", "--html", "page.html"
    assert spans(*tcjax("ground", VIDEO, "red", *window).out) == [(10.2, 12)]
    assert list(map(spans, tcjax("align", VIDEO, "steps.txt", *window).out)) == [[(10.2, 12)], [], [(12, 15)]]


def test_speech_counts_beside_the_picture(tcjax):
    Path("said.srt").write_text(srt([Cue(2, 4, "Our budget is tight."), Cue(13, 15, "So blue!")]))
    sentences = "they mention the budget", "blue", "red after the budget"
    found = tcjax("ground", VIDEO, *sentences, "--subtitles", "said.srt", "--json").out
    assert list(map(spans, found)) == [[(2, 4)], [(12, 16)], [(9, 12), (17, 19)]]
    assert [e["occurrences"][0]["matched"] for e in found] == [["speech"], ["picture", "speech"], ["picture"]]
    assert "Nothing matches" in tcjax("search", ".", "budget").out
    beside = Path("said.srt").rename(Path(VIDEO).with_suffix(".en.srt"))
    for command in (("ground", VIDEO), ("search", ".")):
        result = tcjax(*command, "budget")
        assert ('speech: "Our budget' in result.out, result.err) == (True, "")
        assert "speech" not in tcjax(*command, "budget", "--no-subtitles").out
    assert "already reads" in tcjax("ground", VIDEO, "red", "--srt", str(beside), status=2).err


def test_align_verify_and_paragraphs_use_speech(tcjax):
    cues = [Cue(2, 4, "Our budget is tight."), Cue(5, 6, "I like blue."), Cue(13, 15, "So blue!")]
    Path("said.srt").write_text(srt(cues))
    Path("steps.txt").write_text("a tight budget\nyellow\nblue")
    budget, yellow, blue = tcjax("align", VIDEO, "steps.txt", "--subtitles", "said.srt", "--json").out
    assert (budget["present"], budget["start"] <= 2, 4 <= budget["end"] <= 12) == (True, True, True)
    assert (yellow["present"], spans(blue)) == (False, [(12, 16)])
    assert [step["occurrences"][0]["matched"] for step in (budget, blue)] == [
        ["speech"],
        ["picture", "speech"],
    ]
    for question, present, said in (
        (("a tight budget", "1", "5"), True, "Our budget is tight."),
        (("they mention the budget", "1", "5"), True, "Our budget is tight."),
        (("a tight budget", "9", "19"), False, None),
        (("blue", "4", "8"), False, "I like blue."),  # one word does not overrule the picture
    ):
        verdict = tcjax("verify", VIDEO, *question, "--subtitles", "said.srt", "--json").out
        assert (verdict["present"], verdict.get("said")) == (present, said)

    beside = Path("said.srt").rename(Path(VIDEO).with_suffix(".srt"))
    for flags, found in (([], True), (["--no-subtitles"], False)):
        [match] = tcjax("search", ".", "The budget is tight. It is blue.", "--json", *flags).out
        assert [step["present"] for step in match["moments"]] == [found, True]
    assert "already reads" in tcjax("align", VIDEO, "steps.txt", "--srt", str(beside), status=2).err


def test_search_takes_several_queries_and_gives_several_moments(tcjax):
    Path("all").mkdir()
    Path(VIDEO).rename("all/a.mp4")
    write_colours(Path("all/b.mp4"), ("green", 3))
    found = tcjax("search", "all", "red", "yellow", "--json", "--clips", "found").out
    assert [(match["query"], match["present"]) for match in found] == [
        ("red", True), ("red", False), ("yellow", False), ("yellow", False)
    ]  # fmt: skip
    assert spans(*found[0]["moments"]) == [(9, 12), (17, 19)]
    assert len(list(Path("found").iterdir())) == 2
    table = tcjax("search", "all", "red", "yellow").out
    assert ("0:17.0" in table, 'Nothing matches "yellow"' in table) == (True, True)


@pytest.mark.parametrize("command", [("ground", VIDEO), ("search", ".")])
def test_the_prompt_goes_on_after_a_bad_question(tcjax, monkeypatch, command):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"blue\n\n{'a ' * 99}\nred\n"))
    result = tcjax(*command, status=2)
    assert result.out.index("0:16.0") < result.out.index("0:17.0")
    assert "has 100 tokens" in result.err


def test_a_second_question_does_not_start_jax(tcjax, tiny_siglip):
    tcjax("ground", VIDEO, "red")
    script = "import sys; from tcjax.cli import main; sys.exit(main() or 'jax' in sys.modules)"
    command = [sys.executable, "-c", script, "ground", VIDEO, "blue", "--run", tiny_siglip]
    subprocess.run(command, check=True, capture_output=True)


def test_a_model_that_answers_in_words(tcjax, monkeypatch):
    def answer(video, prompt):
        assert (video.path.name, video.duration, video.features) == (VIDEO, 19, None)
        return "From 9 to 12 seconds." if "red" in prompt and "yes or no" not in prompt else "Who knows"

    Path("llm").mkdir()
    Path("llm/config.json").write_text('{"model_type": "qwen2_5_vl"}')
    monkeypatch.setattr("tcjax.models.video_llm.load_video_llm", lambda name: TextModel(answer))
    found = tcjax("ground", VIDEO, "red", "blue", "--json", "--html", "page.html", model="llm").out
    assert (brief(found), found[1]["text"]) == ([(9, 12, True), (0, 0, False)], "Who knows")
    assert "<q>Who knows</q>" in Path("page.html").read_text()
    steps = tcjax("align", VIDEO, "steps.txt", "--json", "--html", "page.html", model="llm").out
    assert brief(steps) == [(9, 12, True), (12, 12, False), (12, 12, False)]
    assert "no clear answer" in tcjax("verify", VIDEO, "red", "1", "2", model="llm").out


def test_a_real_video_llm_goes_through_ground(tcjax, tiny_smolvlm):
    [entry] = tcjax("ground", VIDEO, "red", "--json", "--max-frames", "2", model=str(tiny_smolvlm)).out
    assert isinstance(entry["text"], str)
    assert entry["probability"] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ground", "absent.mp4", "red"], "absent.mp4: No such file"),
        (["ground", "steps.txt", "red"], "steps.txt: not a video file"),
        (["ground", "sound.wav", "red"], "sound.wav: the file holds only audio"),
        (["ground", "half.mp4", "red"], "half.mp4: the video is cut short"),
        (["ground", VIDEO, "red", " "], "sentence 2: expected text, found a blank"),
        (["ground", VIDEO, "red", "--html", VIDEO], "already reads or writes this file"),
        (["ground", VIDEO, "red", "--clip-seconds", "0"], "clip_seconds must be above 0"),
        (["verify", VIDEO, "red", "30", "40"], "lasts 19 s and has no span 30 to 40"),
        (["verify", VIDEO, "red", "5", "2"], "must end after it starts"),
        (["verify", VIDEO, "red", "5"], "give both START and END"),
        (["verify", VIDEO, "red", "1:75", "200"], "expected a time"),
        (["align", VIDEO, "steps.txt", "--chapters", "steps.txt"], "already reads or writes this file"),
        (["ground", VIDEO, "red", "--from", "30"], "lasts 19 s and has no span 30"),
        (["ground", VIDEO, "red", "--subtitles", "steps.txt"], "steps.txt: no cues"),
        (["ground", VIDEO, "red", "--clips", "steps.txt"], "--clips names a folder"),
        (["search", ".", "red", "--clips", "found"], "the clips would be searched too"),
        (["search", "absent", "red"], "absent: No such file"),
    ],
)
def test_bad_input_is_refused_before_any_encoding(tcjax, monkeypatch, words, message):
    monkeypatch.setattr(SiglipEncoder, "image_stream", lambda *_: pytest.fail("it began to encode"))
    Path("half.mp4").write_bytes(Path(VIDEO).read_bytes()[:-200])
    with wave.open("sound.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    [line] = tcjax(*words, status=2).err.splitlines()
    assert message in line


@pytest.mark.reference
def test_the_default_model_finds_drawn_shapes(tmp_path, capsys):
    def frames(shape, colour, seconds):
        picture = Image.new("RGB", (224, 224), "white")
        getattr(ImageDraw.Draw(picture), shape)((50, 50, 174, 174), colour)
        return [np.asarray(picture)] * round(5 * seconds)

    shown = (
        frames("rectangle", "red", 2.2) + frames("ellipse", "blue", 2.6) + frames("rectangle", "green", 3.2)
    )
    write_video(path := tmp_path / "shapes.mp4", shown, 5)
    (tmp_path / "steps").write_text("\n".join(steps := ["a red square", "a dog on a beach", "a blue circle"]))
    for command in (["ground", str(path), *steps], ["align", str(path), str(tmp_path / "steps")]):
        assert main([*command, "--json", "--clip-seconds", "1"]) == 0
        red, dog, blue = brief(json.loads(capsys.readouterr().out))
        assert (red[2], dog[2], blue[2]) == (True, False, True)
        assert np.all(iou([red[:2], blue[:2]], [(0, 2.2), (2.2, 4.8)]) > 0.8)
