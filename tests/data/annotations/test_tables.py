import datetime
import re

import openpyxl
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
        "id,video_path,in,out,label\n1,C:\\clips\\007.mp4,2.5,65,opens\n2,clips/b.mp4,70,1200.5,shuts",
        "file,onset,offset,event\n007,2.5,65,opens\nb,70,1200.5,shuts",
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
        (HEADER + "a,1:05,1:20,x\nb,25:10:00,26:40:00,y", "--time-format hh:mm:ss or mm:ss"),
        (HEADER + "a,1,2,x\n#NAME?,3,4,y", "line 3: 'video': '#NAME?' is what a spreadsheet leaves"),
        (HEADER + "1.23457E+11,3,4,y", "line 2: 'video': '1.23457E+11' is what a spreadsheet leaves"),
        ("video,start,end,sentence,,\na,1,2,sits, then reads,", "line 2: 6 cells where 4 are expected"),
        ("video,start,end,sentence,note\na,1,2,x,\na,1,2,sits, reads,", "line 3: 6 cells where 5 are"),
        ("id,source,start,end,text\n1,a,1,2,x\n2,a,3,4,y", "no column 'video': 'id' seems to name the rows"),
        ("video,t0,t1,sentence\na,1,2,x", "'start' and 'end', in seconds or mm:ss; found 't0'"),
        ("video,when,sentence\na,1-2,x", "found 'when'"),
        (
            "video,start,end,what\na,1,2,x",
            "line 1: no column 'sentence' among 'video', 'start', 'end', 'what'",
        ),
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
    assert read_annotations(file(header + "v,1,5,a,4\nw,2.2,9.6,b,7")).durations == {}
    assert read_annotations(file(header + "a,0,30,x,30\nb,0,9,y,9\nc,1,3,z,9")).durations["a"] == 30


def test_durations_from_charades_columns(file):
    content = 'id,subject,script,actions,length\nAB12C,S1,"Sits, eats.",c001 0.0 2.1;c002 3 4,30.75\n'
    assert read_durations(file(content)) == {"AB12C": 30.75}
    with pytest.raises(InputError, match="line 3: 'duration': expected a number above 0"):
        read_durations(file(content + "XY,S2,,,0"))


def test_a_duration_or_the_user_settles_what_whole_minutes_are(file):
    rows = "".join(f"a,00:0{n}:00,00:0{n + 1}:00,x,\n" for n in range(2, 7))
    path = file(table := "video,start,end,sentence,duration\n" + rows)
    with pytest.raises(InputError, match="--time-format"):
        read_annotations(path)
    assert read_annotations(path, durations={"a": 600}).queries[0].windows == ((120, 180),)
    assert read_annotations(path, time_format="mm:ss").queries[0].windows == ((2, 3),)
    assert read_annotations(file(table.replace(",\n", ",600\n"))).queries[0].windows == ((120, 180),)


@pytest.mark.parametrize(
    "content", ['{"a": {"subset": "training", "duration": 30.5}}', '{"a.mp4": "0:30.5"}']
)
def test_durations_from_json(file, content):
    assert read_durations(file(content)) == {"a": 30.5}


def test_full_width_digits_and_letters_are_read(tmp_path):
    content = "video,start,end,sentence,split\na,１．５,０：０９,it,ｔｒａｉｎ\nb,1,2,that,test"
    (tmp_path / "table").write_text(content, "utf-8")
    [query] = read_annotations(tmp_path / "table#train").queries
    assert query.windows == ((1.5, 9),)


def test_windows_1252_is_read(tmp_path):
    (tmp_path / "table").write_bytes(f"{HEADER}a,1,2,“café” – crème".encode("cp1252"))
    assert read_annotations(tmp_path / "table").queries[0].sentence == "“café” – crème"


def test_a_workbook_is_read_as_its_sheets_show_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these labels"])
    for name in ("Train", "Test"):
        sheet = book.create_sheet(name)
        for row in (
            ["My labels"],
            [],
            ["Video", "Start", "End", "Sentence"],
            [7, 2.5, 1200.125, "two\nlines"],
        ):
            sheet.append(row)
        sheet.append([name, datetime.time(1, 5), datetime.time(0, 1, 20, 500_000), "typed as 1:05"])
        sheet["B5"].number_format, sheet["C5"].number_format = "h:mm", "mm:ss.0"
    book.save(path := tmp_path / "labels.xlsx")
    assert [(q.video, *q.windows[0], q.sentence) for q in read_annotations(f"{path}#test").queries] == [
        ("7", 2.5, 1200.125, "two\nlines"),
        ("Test", 65, 80.5, "typed as 1:05"),
    ]
    sheet["A5"] = "#NAME?"
    book.save(path)
    with pytest.raises(InputError, match="sheet 'Test': line 5: 'video'"):
        read_annotations(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"labels\.xlsx: not an \.xlsx workbook, or damaged"):
        read_annotations(path)
