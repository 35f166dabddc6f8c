import pytest

from tcjax.errors import InputError
from tcjax.io import files


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Мужчина сидит", "cp1251"), ("사람이 문을 연다", "euc_kr"), ("Ένας άνδρας ανοίγει", "cp1253")],
)
def test_another_code_page_is_not_taken_for_windows_1252(text, encoding, tmp_path):
    (tmp_path / "a.csv").write_text(f"video,start,end,sentence\nkitchen1,1.5,12.25,{text}\n", encoding)
    with pytest.raises(InputError, match=r"a\.csv: line 2: .* save it as UTF-8"):
        files.read_text(tmp_path / "a.csv")


def test_a_second_value_after_a_record_is_not_dropped(tmp_path):
    (tmp_path / "a.json").write_text("{}\n{}")
    with pytest.raises(InputError, match=r"a\.json: line 2: "), files.reading(tmp_path / "a.json") as content:
        files.json_record(content)
