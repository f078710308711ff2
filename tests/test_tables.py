import csv
import os

import numpy as np
import pytest

from sim.formats import notations
from sim.formats.output import declare_outputs, open_output, write_csv, write_text
from sim.formats.tables import read_table
from sim.spec.errors import ScenarioError


@pytest.fixture
def table_of(tmp_path):
    def read(content, expect=("name", "time_us")):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, expect)

    return read


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("name,time_us\na,1.5\nb,2000\n", [2, 3]),
        ("\ufeffName;Time us\r\na;1,5\r\nb;2.000\r\n", [2, 3]),
        ("name\ttime-us\ra\t1.5\rb\t2 000", [2, 3]),
        ("sep=;\nname;time_us\na;1.5\nb;2'000\n", [3, 4]),
        ('Timings, all of them, today\n\nname, time_us\n"a", 1.5\n,\n\nb,"2,000"\n', [4, 7]),
        (",,,\n,Timings,,\n,NAME ,,time_us\n,a,,1.5\n,b,,2e3,,\n", [4, 5]),
        ('name,time_us\na,1.5,""\n "b", "2000",\n', [2, 3]),
        ('name,"Time\nus"\n"a\n\n",1.5,\n"\nb",2000\n', [5, 7]),
    ],
)
def test_every_way_of_saving_gives_the_same_table(table_of, content, lines):
    table = table_of(content)
    assert table.names == ("name", "time_us")
    assert table.text("name").tolist() == ["a", "b"]
    assert table.numbers("time_us").tolist() == [1.5, 2000]
    assert table.lines.tolist() == lines


def test_the_header_is_found_without_expected_names(table_of):
    assert table_of("Timings\nm;k\n1,5;2,5\n", expect=()).matrix(["m", "k"]).tolist() == [[1.5, 2.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name;time_us\na;7\nb;1.234\n", r"line 3: time_us '1.234' is ambiguous: it may be 1.234 or 1234"),
        ('name,time_us\na,"1,234"\n', "line 2: .* ambiguous"),
        ("name;time_us\na;1,5\nb;2,5\nc;1.5\n", "line 4: time_us is '1.5'"),
        ("name;time_us\na;1,5\nb;1,5\nc;1.5\n", "line 4: time_us is '1.5'"),
        ("name,time_us\na,1\nb,fast\n", "line 3: time_us is 'fast'"),
        ("name,time_us\na,nan\n", "line 2: time_us is 'nan'"),
        ("name,time_us\na,1e999\n", "line 2: time_us is '1e999'"),
        ("name,time_us\na,1\nb", "line 3: time_us is empty"),
        ("name,time_us\na,1,5\n", "line 2: 3 cells under a header of 2"),
        ('name,time_us\n"a\n",1\nb,1,"5,6"\nc,1,2,3\n', "line 4: 3 cells under a header of 2"),
        ('name,time_us\na,1\n"b,2\nc,3\n', "line 4: time_us is empty"),
        pytest.param('name,time_us\na,1\n"b,2\n' + "c,3\n" * 10**6, "line 3: .* quote left open", id="open"),
        pytest.param("name,time_us\na,1\nb,2" + "," * 20_000, "line 3: .* 20,000 cells", id="wide"),
        ("name,time\na,1\n", "line 1: no column 'time_us'; found name, time"),
        ("name,Name\na,b\n", "2 columns are named 'name'"),
        ("name,time_us\n", "no rows"),
        ("\n\n", "empty"),
        (b"name,time_us\n\xe9,1\n", "not UTF-8"),
        (bytes(100), "not UTF-8"),
    ],
)
def test_bad_tables_are_named(table_of, content, message):
    with pytest.raises(ScenarioError, match=message):
        table_of(content).numbers("time_us")


def test_an_empty_cell_may_be_given_a_value(table_of):
    assert table_of("name,time_us\na,\nb,1.234\n").numbers("time_us", empty=-1).tolist() == [-1, 1.234]


@pytest.mark.parametrize("seed", range(12))
def test_numbers_survive_any_notation(table_of, monkeypatch, seed):
    monkeypatch.setattr(notations, "_TEXTS_AT_ONCE", 7)
    values = np.random.default_rng(seed).integers(-(10**9), 10**9, 30) / 100
    separator, marks = ",;\t"[seed % 3], str.maketrans(",.", [",.", ".,", " ,", "'."][seed % 4])
    rows = [f'x{separator}"{format(value, ",.2f").translate(marks)}"' for value in values]
    table = table_of("\n".join([f"name{separator}time_us", *rows]))
    assert table.numbers("time_us").tolist() == values.tolist()


@pytest.mark.parametrize("last", ["z,0", '"z", 0', "z,0,,"])
def test_a_long_table_keeps_its_lines_whatever_its_last_row(table_of, last):
    rows = [f"row {number},{number}" for number in range(80_000)]  # more than one of Arrow's blocks
    table = table_of("\r\n".join(["A title", "name,time_us", *rows, "", last]))
    assert table.numbers("time_us").tolist() == [*range(80_000), 0]
    assert table.lines.tolist() == [*range(3, 80_003), 80_004]
    assert table.text("name")[-2:].tolist() == ["row 79999", "z"]


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "out.txt"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), open_output(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_writing_keeps_links_modes_and_pipes(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    write_text(link, "new")
    assert link.is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "through")
        assert reader.read() == "through"


@pytest.mark.parametrize(("name", "message"), [("no/out.csv", "no folder"), (".", "it is a folder")])
def test_an_unwritable_path_is_refused(tmp_path, name, message):
    with pytest.raises(ScenarioError, match=message):
        declare_outputs(tmp_path / name)


def test_text_never_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "out.csv", [{"=a": "=1+1", "b": -1.5}, {"=a": " @x", "b": np.nan, "c": "y,z"}])
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows == [["'=a", "b", "c"], ["'=1+1", "-1.5", ""], ["' @x", "", "y,z"]]
