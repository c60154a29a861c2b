import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from contest_builders import Folder, ordinary

from oofstack.competition import limits, reading, store
from oofstack.competition.contest import open_contest
from oofstack.competition.errors import UserError
from oofstack.competition.reading import read_table
from oofstack.competition.settings import make_settings
from oofstack.competition.store import Store

HEADER = ["id", "sold on", "price", "city", "y"]
ROWS = [
    ["1", "2024-01-31", "1234.5", "Zürich", "yes"],
    ["2", "2024-02-01", "-0.25", "Oslo, Norway", "no"],
    ["3", "2024-03-15", "17.125", 'the "Apple"', "yes"],
    ["4", "2023-12-02", "", "Zürich", "no"],
    ["5", "2024-05-06", "20000.75", "Zürich", "no"],
    ["6", "2024-07-20", "3.5", "", "yes"],
]


def spelt(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def changed(position, change):
    return [[*row[:position], change(row[position]), *row[position + 1 :]] for row in ROWS]


def dated(form):
    return spelt(rows=changed(1, lambda cell: pd.Timestamp(cell).strftime(form)))


def grouped(cell):
    return f"{float(cell):,}" if cell else ""


FORMS = {
    "clean": spelt(),
    "semicolons": spelt(delimiter=";"),
    "tabs": spelt(delimiter="\t"),
    "bars": spelt(delimiter="|"),
    "all quoted": spelt(quoting=csv.QUOTE_ALL),
    "decimal commas": spelt(rows=changed(2, lambda cell: cell.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": spelt(rows=changed(2, lambda cell: cell.replace(".", ","))),
    "thousands": spelt(rows=changed(2, grouped)),
    "continental thousands": spelt(rows=changed(2, lambda cell: grouped(cell).translate({44: 46, 46: 44}))),
    "currency": spelt(rows=changed(2, lambda cell: cell and f"${cell}")),
    "trailing minus": spelt().replace("-0.25", "0.25-"),
    "full-width digits": spelt().replace("3.5", "\uff13.\uff15"),
    "byte-order mark": "\ufeff" + spelt(),
    "windows line ends": spelt(lineterminator="\r\n"),
    "title rows": "Sales, by city\n\n" + spelt(),
    "padded title rows": "Sales,,,,\n,,,,\n" + spelt(),
    "separator hint": "sep=;\n" + spelt(delimiter=";"),
    "empty rows": spelt(rows=[*ROWS[:2], [], [""] * 5, ["  "], *ROWS[2:], [], []]),
    "empty last column": spelt([*HEADER, ""], [[*row, ""] for row in ROWS]),
    "spaces": spelt([f" {name} " for name in HEADER], [[f" {cell} " for cell in row] for row in ROWS]),
    "letter case": spelt([name.upper() for name in HEADER]),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "dotted": dated("%d.%m.%Y"),
    "slashed": dated("%Y/%m/%d"),
    "month names": dated("%d-%b-%Y"),
    "long dates": dated("%B %d, %Y"),
    "time zone": dated("%Y-%m-%dT02:00:00+02:00"),
    "twelve-hour clock": dated("%m/%d/%Y 12:00 AM"),
}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def assert_is_the_clean_table(folder, **settings):
    contest = folder.open(target="y", **settings)
    rows = folder.store.get(contest.train)
    assert [name.lower() for name in rows] == HEADER[:-1]
    assert list(contest.kinds.values()) == ["id", "date", "number", "category"]
    np.testing.assert_array_equal(rows.iloc[:, 1], np.array([row[1] for row in ROWS], dtype="datetime64[ns]"))
    np.testing.assert_array_equal(rows.iloc[:, 2], [1234.5, -0.25, 17.125, np.nan, 20000.75, 3.5])
    assert rows.iloc[:5, 3].tolist() == [row[3] for row in ROWS[:5]]
    assert contest.truth.codes.tolist() == [1, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_file_reads_as_the_clean_one(folder, form):
    assert_is_the_clean_table(folder.write(train=FORMS[form]))


@pytest.mark.parametrize("form", FORMS)
def test_the_test_file_may_have_another_form_than_train(folder, form):
    contest = folder.write(train=spelt(), test=FORMS[form]).open(target="y")
    pd.testing.assert_frame_equal(folder.store.get(contest.test), folder.store.get(contest.train))


@pytest.mark.parametrize("packing", ["gzip", "zip", "zip in a folder", "zipped csv", "parquet", "lone file", "frame"])
def test_each_container_reads_as_the_clean_file(folder, packing):
    frame, settings = pd.read_csv(io.StringIO(spelt()), parse_dates=["sold on"]), {}
    if packing == "gzip":
        (folder.data / "train.csv.gz").write_bytes(gzip.compress(spelt().encode()))
    elif "zip" in packing:
        path = folder.data / ("train.csv.zip" if packing == "zipped csv" else "contest.zip")
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("inner/train.csv", spelt())
        settings = {"data": path} if packing == "zip" else {}
    elif packing == "parquet":
        frame.to_parquet(folder.data / "train.parquet")
    elif packing == "lone file":
        settings = {"data": folder.write(sales=spelt()).data / "sales.csv"}
    else:
        settings = {"frames": {"train": frame.set_index("id")}}
    assert_is_the_clean_table(folder, **settings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(folder, encoding):
    folder.write(train=spelt().encode(encoding))
    with pytest.raises(UserError, match=r"train\.csv is not utf-8.*--encoding"):
        folder.open(target="y")
    assert_is_the_clean_table(folder, encoding=encoding)


def test_header_row_settles_a_title_that_looks_like_a_header(folder):
    folder.write(train="a,b,c,d,e\n" + spelt(), test="a,b,c,d,e\n" + spelt())
    assert_is_the_clean_table(folder, header_row=2)


def test_ambiguous_dates_stop_until_the_setting_settles_them(folder):
    folder.write(train={"day": [f"0{day}/02/2024" for day in range(1, 7)], "target": [1.5, 2, 3, 4, 5, 6]})
    with pytest.raises(UserError, match=r"'01/02/2024'.*day_first"):
        folder.open()
    assert folder.rows(day_first=True)["day"][0] == pd.Timestamp(2024, 2, 1)
    assert folder.rows(day_first=False)["day"][0] == pd.Timestamp(2024, 1, 2)


def test_an_ambiguous_decimal_mark_stops_until_the_setting_settles_it(folder):
    folder.write(train="x;target\n" + "".join(f"1,23{row};{row}\n" for row in range(6)))
    with pytest.raises(UserError, match=r"'1,230'.*--decimal"):
        folder.open()
    assert folder.rows(decimal=",")["x"][0] == 1.23
    assert folder.rows(decimal=".")["x"][0] == 1230


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,target\n", "no rows"),
        ("a,a,target\n1,2,3\n", "two columns named 'a'"),
        ("a,b,target\n1,2,3\n1,2,3\n4,5\n", "Row 3 of train.csv has 2 cells"),
        ("a,b,target\n1,2,3,4\n1,2,3,4\n", "Line 1 of train.csv has 3 cells"),
        (b"\x00\x01\x02\x03", "NUL bytes"),
    ],
)
def test_a_broken_file_is_named(folder, content, message):
    with pytest.raises(UserError, match=message):
        folder.write(train=content).open()


@pytest.mark.parametrize("name", ["train.csv.gz", "train.csv.zip"])
def test_a_damaged_archive_is_named(folder, name):
    (folder.data / name).write_bytes(gzip.compress(spelt().encode())[:40])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        folder.open()


def test_none_and_na_are_levels_among_words_and_missing_among_numbers(folder):
    folder.write(train="word,number,target\nNone,NA,1\nNA,?,2\n,,3\nbrick,4,4\nbrick,inf,5\nNA,1e39,6\nNA,7,7\n")
    rows = folder.rows()
    assert list(rows["word"].cat.categories) == ["NA", "None", "brick"]
    assert rows["word"].isna().tolist() == [False, False, True, False, False, False, False]
    np.testing.assert_array_equal(rows["number"], [np.nan, np.nan, np.nan, 4, np.nan, np.nan, 7])
    assert "'number': 2 of its cells, such as 'inf'" in folder.open().notes[0]


def test_train_and_test_share_one_type_and_one_vocabulary_in_any_column_order(folder):
    folder.write(
        train={"level": list("abc") * 10, "size": range(0, 60, 2), "code": [1, 2] * 15, "y": np.arange(30) / 4},
        test={"code": ["A", "B", "1"], "size": ["2.5", "oops", "4"], "level": list("bcd")},
    )
    contest = folder.open()
    train, test = folder.store.get(contest.train), folder.store.get(contest.test)
    assert train.dtypes.tolist() == test.dtypes.tolist()
    assert contest.kinds == {"level": "category", "size": "number", "code": "category"}
    assert test["level"].cat.codes.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(test["size"], [2.5, np.nan, 4])
    assert "'oops'" in contest.notes[0]
    assert "'code' is not read as numbers" in contest.notes[1]


def test_odd_column_names_are_kept_apart(folder):
    names = ["size, cm", "age<30", "x y", "x_y", "X Y"]
    table = {name: [position, 9] * 3 for position, name in enumerate(names)}
    contest = folder.write(train={**table, "y": range(6)}, test=pd.DataFrame(table).iloc[:, ::-1]).open()
    assert folder.store.get(contest.test).iloc[0].to_dict() == dict(zip(names, range(5), strict=True))


def test_names_are_text_tickets_are_categories_and_overrides_win(folder):
    names, tickets = [f"Smith, Mr. {row}" for row in range(30)], [f"A/{row}" for row in range(30)]
    folder.write(train={"name": names, "ticket": tickets, "zone": [1, 2] * 15, "target": range(30)})
    assert folder.open().kinds == {"name": "text", "ticket": "category", "zone": "number"}
    assert folder.open(columns={"Zone": "category"}, drop="name").kinds == {"ticket": "category", "zone": "category"}


def test_every_kind_of_pandas_string_gives_the_same_rows(folder):
    frame = pd.DataFrame({"word": ["b", "a", None] * 2, "target": np.arange(6) / 2})
    frames = [frame.astype({"word": dtype}) for dtype in (object, "string", "string[pyarrow]", "category")]
    assert len({folder.open({"train": one}).train for one in frames}) == 1


def test_a_categorical_of_numbers_stays_a_category(folder):
    frame = pd.DataFrame({"zone": pd.Categorical([10, 20] * 3), "target": np.arange(6) / 2})
    assert folder.open({"train": frame}).kinds == {"zone": "category"}


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_come_back_cell_for_cell(tmp_path, seed):
    random = np.random.default_rng(seed)
    letters = list('abé漢,;|"\n \t')
    width, separator = random.integers(2, 7), random.choice(list(",;\t|"))
    rows = [
        ["w" + "".join(random.choice(letters, 4)) + "w" for _ in range(width)] for _ in range(random.integers(1, 90))
    ]
    header = [f"column {position}" for position in range(width)]
    (tmp_path / "table.csv").write_bytes(spelt(header, rows, delimiter=separator).encode())
    table = read_table(tmp_path / "table.csv", make_settings({}))
    assert (list(table), table.to_numpy().tolist()) == (header, rows)


@pytest.mark.parametrize("seed", range(4))
def test_random_numbers_come_back_to_the_bit(folder, seed):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=50) * 10.0 ** random.integers(-20, 20, 50)
    text = pd.DataFrame({"x": numbers, "target": numbers}).to_csv(index=False, sep=";", decimal=".,"[seed % 2])
    np.testing.assert_array_equal(folder.write(train=text).rows()["x"], numbers)
    np.testing.assert_array_equal(folder.open().truth.labels[:, 0], numbers)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("COLUMNS", 2, "3 columns, and the limit is 2"),
        ("CLASSES", 2, "3 classes, and the limit is 2"),
        ("CELL_BYTES", 4, "a cell of 5 bytes"),
        ("UNPACKED_BYTES", 50, "unpacks to more than"),
        ("WORKING_COPIES", 2**50, "GiB of memory"),
    ],
)
def test_each_limit_refuses_clearly(folder, monkeypatch, limit, value, message):
    ordinary(folder, ["red", "green", "blue"] * 4, {"y": "red"})
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(UserError, match=message):
        folder.open()


def test_a_zip_is_never_unpacked_to_disk(folder, tmp_path):
    with zipfile.ZipFile(folder.data / "contest.zip", "w") as archive:
        archive.writestr("../../train.csv", spelt())
    assert_is_the_clean_table(folder, data=folder.data / "contest.zip")
    assert not list(tmp_path.rglob("*.csv"))


def test_words_for_missing_raise_no_note_where_other_words_do(folder):
    cells = [*map(str, range(38)), "NA"]
    train = {"a": [*cells, "NA"], "b": [*cells, "broken"], "y": [0, 1] * 20}
    notes = folder.write(train=train).open(target="y", id="").notes
    assert [note for note in notes if "count as missing" in note] == [
        "Column 'b': 1 of its cells, such as 'broken', are not usable numbers and count as missing."
    ]


def test_a_table_of_resolutions_is_no_solution(folder):
    contest = ordinary(folder).write(resolution="k,v\n1,2\n").open(tables={"screens": "resolution.csv"})
    assert folder.store.get(contest.table("screens"))["v"].tolist() == [2]


def test_a_solution_file_is_never_read(folder):
    contest = ordinary(folder).write(solution="id,y\n100,1\n", test_solution="id,y\n100,1\n").open()
    assert [path.name for path in contest.files] == ["sample_submission.csv", "train.csv", "test.csv"]
    with pytest.raises(UserError, match="answer key"):
        folder.open(tables={"answers": "solution.csv"})


def test_a_dataframe_may_mix_types_in_a_column_and_have_timestamps_for_ids(folder):
    hours = pd.date_range("2024-01-01 01:00", periods=6, freq="h", tz="Europe/Oslo")
    frame = pd.DataFrame({"id": hours, "x": [1, "2.5", None] * 2, "target": np.arange(6) / 2})
    contest = folder.open({"train": frame})
    rows = folder.store.get(contest.train)
    assert (rows["id"][0], contest.train_ids[0]) == (pd.Timestamp(2024, 1, 1), "2024-01-01 01:00:00+01:00")
    np.testing.assert_array_equal(rows["x"], [1, 2.5, np.nan] * 2)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_file_of_many_batches_reads_as_a_small_one_does(tmp_path, monkeypatch, form):
    random, rows = np.random.default_rng(0), 12_000

    def fractions():
        return [f"{value:.4f}" for value in random.normal(size=rows)]

    frame = pd.DataFrame({name: fractions() for name in ("id", "plain", "gappy", "late word", "code", "y")})
    frame["zip"] = [f"{number:05}" for number in range(rows)]
    frame["note"] = random.choice(["one\nline, two", "plain"], rows)
    frame.loc[::7, "gappy"], frame.loc[rows - 1, "late word"] = "", "$4.50"
    (tmp_path / "data").mkdir()
    getattr(frame, f"to_{form}")(tmp_path / "data" / f"train.{form}", index=False)
    settings = make_settings({"data": tmp_path / "data", "target": "y", "columns": {"code": "category"}})
    whole = open_contest(settings, Store(tmp_path / "whole"), workspace=tmp_path)
    monkeypatch.setattr(reading, "_BATCH_BYTES", 300_000)
    monkeypatch.setattr(store, "LARGE_CELLS", 1)
    batched = open_contest(settings, Store(tmp_path / "batched"), workspace=tmp_path)
    assert batched.refs == whole.refs
    assert all(map(Store(tmp_path / "batched").holds, batched.refs))
    if form == "csv":
        sheet = reading.read_sheet(reading.named_file(tmp_path / "data/train.csv"), settings)
        assert [name for name, cells in sheet.columns.items() if cells.type == "double"] == ["plain", "gappy", "y"]


@pytest.mark.parametrize(("beside", "factor"), [("0,5", 1000), ("0.5", 1)])
def test_in_a_file_of_many_batches_other_columns_still_settle_the_decimal_mark(tmp_path, monkeypatch, beside, factor):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 100_000)
    amounts = np.arange(10_001, 30_001)
    lines = [f"{row}\t{amount / 1000:.3f}\t{beside}" for row, amount in enumerate(amounts)]
    (tmp_path / "train.tsv").write_text("\n".join(["row\tamount\tshare", *lines]))
    read = read_table(tmp_path / "train.tsv", make_settings({}))
    assert read["amount"].astype(float).to_numpy() == pytest.approx(amounts / 1000 * factor)
