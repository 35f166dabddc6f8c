import av
import pytest

from tcjax.errors import InputError
from tcjax.media.timed_text import Cue, chapters, read_cues, srt, webvtt

CUES = [Cue(1, 2.5, "Crack two eggs, then whisk."), Cue(65.25, 3601, "1984"), Cue(3601, 3602, "a < b & c")]
SRT = """1
00:00:01,000 --> 00:00:02,500 X1:0 X2:9
{\\an8}<i>Crack</i> two eggs,
<font color="red">then whisk.</font>

2
00:01:05,250 --> 01:00:01,000
1984

3
01:00:01,000 --> 01:00:02,000
a < b & c
"""
WEBVTT = """WEBVTT - a recipe
Kind: captions

STYLE
::cue { color: red }

first step
00:01.000 --> 00:02.500 align:start
<v Ann>Crack <00:01.500><c.loud>two</c> eggs,
then whisk.

NOTE a remark
on two lines

01:05.250 --> 01:00:01.000
1984

3
01:00:01.000 --> 01:00:02.000
a &lt; b &amp; c
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("content", [SRT, WEBVTT], ids=["srt", "webvtt"])
def test_subtitles_as_editors_save_them(tmp_path, content, newline, encoding):
    (tmp_path / "a").write_bytes(content.replace("\n", newline).encode(encoding))
    assert read_cues(tmp_path / "a") == CUES


@pytest.mark.parametrize(
    "content",
    [SRT.replace("\n\n", "\n"), SRT.replace("eggs,\n", "eggs,\n\n"), SRT.replace(",250", ".25"), "\n " + SRT],
)
def test_subtitles_as_people_type_them(tmp_path, content):
    (tmp_path / "a.srt").write_text(content)
    assert read_cues(tmp_path / "a.srt") == CUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SRT.replace("00:01:05,250 -->", "00:01:05,250 ->"), "line 7: expected times such as"),
        (SRT.replace("00:01:05,250", "00:01:65,250"), "line 7: expected times such as"),
        (SRT.replace("00:01:05,250", "02:00:00,000"), "line 7: the cue ends at 3601 s, before it starts"),
        ("A title\n" + SRT, "line 1: expected a cue's number or times"),
        ("WEBVTT\n", "no cues"),
        ("Just words.", "no cues"),
    ],
)
def test_faults_are_placed(tmp_path, content, message):
    (tmp_path / "a.srt").write_text(content)
    with pytest.raises(InputError, match=rf"a\.srt: {message}"):
        read_cues(tmp_path / "a.srt")


def test_cues_without_text_are_counted(tmp_path, caplog):
    (tmp_path / "a.srt").write_text(SRT.replace("1984\n", ""))
    assert read_cues(tmp_path / "a.srt") == CUES[::2]
    assert "cues without text, left out: 1" in caplog.text


@pytest.mark.parametrize(("name", "render"), [("a.srt", srt), ("a.vtt", webvtt)])
def test_written_text_stays_text(tmp_path, name, render):
    texts = ["<b>bold</b> &amp; {\\an8} café", "one\n\n00:00:05,000 --> 00:00:06,000\ntwo", "NOTE 7", "7"]
    cues = [Cue(start, start + 0.9996, text) for start, text in enumerate(texts)]
    (tmp_path / name).write_text(render(cues), encoding="utf-8")
    expected = [Cue(start, start + 1, " ".join(text.split())) for start, text in enumerate(texts)]
    assert read_cues(tmp_path / name) == expected
    with av.open(str(tmp_path / name)) as container:  # FFmpeg, as an independent reader
        assert [packet.pts for packet in container.demux() if packet.size] == [0, 1000, 2000, 3000]


def test_the_written_forms():
    cues = [Cue(3725.5, 3730, "Serve <hot>"), Cue(65, 70, "Whisk\x1b")]
    assert srt(cues).startswith("1\n00:01:05,000 --> 00:01:10,000\nWhisk\n\n2\n01:02:05,500 --> ")
    assert webvtt(cues).endswith("\n\n01:02:05.500 --> 01:02:10.000\nServe &lt;hot&gt;\n\n")
    assert chapters(cues) == "0:00 Start\n1:05 Whisk\n1:02:05 Serve <hot>\n"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([" \none", "one\n ", "one\ntwo", "two\n ", "two\nthree"], [(0, "one"), (2, "two"), (4, "three")]),
        (["one", "one\ntwo", "two\nthree"], [(0, "one"), (1, "two"), (2, "three")]),
        (["No!", "No!", "No!"], [(0, "No!"), (1, "No!"), (2, "No!")]),
    ],
)
def test_a_line_that_scrolls_up_is_read_once(tmp_path, texts, expected):
    cues = (f"0:0{n} --> 0:0{n + 1}\n{text}\n\n" for n, text in enumerate(texts))
    (tmp_path / "a.vtt").write_text("WEBVTT\n\n" + "".join(cues))
    assert [(cue.start, cue.text) for cue in read_cues(tmp_path / "a.vtt")] == expected


def test_latin_1_is_read_and_another_alphabet_is_not_garbled(tmp_path):
    (tmp_path / "a.srt").write_bytes("1\n0:01 --> 0:02\ncafé".encode("latin-1"))
    assert read_cues(tmp_path / "a.srt") == [Cue(1, 2, "café")]
    (tmp_path / "a.srt").write_bytes("1\n0:01 --> 0:02\nпривет".encode("cp1251"))
    with pytest.raises(InputError, match="line 3: not UTF-8"):
        read_cues(tmp_path / "a.srt")


def test_a_note_is_no_cue_and_chapters_of_one_second_are_one(tmp_path):
    (tmp_path / "a.vtt").write_text("WEBVTT\n\nNOTE\n10:30 -> lunch\n\n00:01.000 --> 00:02.000\nHello")
    assert read_cues(tmp_path / "a.vtt") == [(1, 2, "Hello")]
    assert chapters([Cue(0.1, 0.5, "Mix"), Cue(0.5, 2, "Pour")]) == "0:00 Mix; Pour\n"
