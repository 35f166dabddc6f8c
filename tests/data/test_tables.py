import re

import pytest

from tcjax.data.annotations import read_annotations, read_durations
from tcjax.errors import InputError

HEADER = "video,start,end,sentence\n"


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "table.csv").write_text(content, encoding="utf-8")
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "007,2.5,65,opens\nb,70,1200.5,shuts",
        "video\tstart\tend\tsentence\n007\t2.5\t65\topens\nb\t70\t1200.5\tshuts",
        "Video;Start;End;Sentence\n007;2,5;65;opens\nb;70;1.200,5;shuts",
        "sep=;\nVIDEO;START;END;SENTENCE\n007;2,500;65;opens\nb;70;1 200,5;shuts",
        HEADER + '007,"2,5",65,opens\nb,70,"1200,5",shuts',
        HEADER + '007,2.500,65,opens\nb,70,"1,200.5",shuts',
        HEADER + "007,0:02.5,1:05,opens\nb,00:01:10,20:00.5,shuts",
        HEADER + "007,2.5 s,65s,opens\nb,7E1,1200.5 sec,shuts",
        "My labels, final,,,\n,,,\n" + HEADER + "\n007,2.5,65,opens\n,,,\nb,70,1200.5,shuts\n\n",
        HEADER + "007,2.5,65,opens\n" + HEADER + "b,70,1200.5,shuts",
        ",Caption,End (s),Start time [s],Video ID,id\n0,opens,65,2.5,007.mp4,1\n1,shuts,1200.5,70,b.MP4,2",
        'video, start, end, sentence\n007 , 2.5 , 65 , "opens"\nb, 70, 1200.5, shuts,,',
        "007,2.5,65,opens\nb,70,1200.5,shuts",
    ],
)
def test_ways_to_save_one_table(file, content):
    queries = read_annotations(file(content)).queries
    assert [(q.video, *q.windows[0], q.sentence) for q in queries] == [
        ("007", 2.5, 65, "opens"),
        ("b", 70, 1200.5, "shuts"),
    ]


def test_a_quoted_cell_may_hold_separators_quotes_and_lines(file):
    [query] = read_annotations(file(HEADER + 'a,1,2,"says ""hi"", then\nleaves"')).queries
    assert query.sentence == 'says "hi", then\nleaves'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + 'a,1,"1,234",x', "line 2: 'end': '1,234' is ambiguous; write either 1.234 or 1234"),
        (HEADER + "a,01:05:00,01:20:00,x", "may have turned minutes and seconds into hours and minutes"),
        (HEADER + "a,1,2,sits, then reads", "line 2: 5 cells where 4 are expected"),
        (HEADER + "a,1,5,2,5,x", "line 2: 6 cells where 4 are expected"),
        (HEADER + 'a,1,2,"open\nb,3,4,y', "line 2: a quotation mark is out of place"),
        (HEADER + "a,1,2,x\n,3,4,y", "line 3: 'video': expected text, found a blank"),
        (HEADER + "a,1,,x", "line 2: 'end': expected seconds"),
        (HEADER + "a,1:75,2:00,x", "line 2: 'start': expected seconds"),
        ("video,start,sentence\na,1,x", "expected the columns 'start' and 'end'"),
        ("video,start_frame,end_frame,sentence\na,1,2,x", "found 'start_frame', 'end_frame'"),
        ("video,start (ms),end (ms),sentence\na,1,2,x", "in seconds or mm:ss"),
        ("video,start,end,sentence,Start\na,1,2,x,3", "line 1: two columns are called 'start'"),
        ("video,start,end\na,1,2", "a table with the columns video, start, end, sentence"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(file, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_annotations(file(content))


def test_a_duration_column_is_the_videos_unless_it_is_the_events(file):
    header = "video,start,end,sentence,duration\n"
    assert read_annotations(file(header + "a,1,3,x,30\na,4,9,y,30")).durations == {"a": 30}
    assert read_annotations(file(header + "a,1,3,x,2\nb,4,9,y,5")).durations == {}


def test_durations_from_charades_columns(file):
    content = 'id,subject,script,actions,length\nAB12C,S1,"Sits, eats.",c001 0.0 2.1;c002 3 4,30.75\n'
    assert read_durations(file(content)) == {"AB12C": 30.75}
    with pytest.raises(InputError, match="line 3: 'duration': expected a number above 0"):
        read_durations(file(content + "XY,S2,,,0"))
