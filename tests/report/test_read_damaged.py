"""Logs that were cut short, edited or saved again give the clean result, or name the cause."""

import gzip
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.io import table
from jaxrl_suite.report.readers import read_groups
from jaxrl_suite.report.readers.csv_log import CsvLog
from tests.support import logs

FORMATS = ("monitors", "sb3", "rlpyt", "dna")


def write(form, seed=0):
    """Write a run, and return its files."""
    run = Path(f"{form}{seed}")
    if form == "monitors":
        for index in (0, 1):
            rows = logs.episodes(2 * seed + index, 8)
            logs.monitor(run / f"{index}.monitor.csv", rows, start=1.7e9 + 0.75 * index)
    else:
        names = {"sb3": logs.SB3, "rlpyt": logs.RLPYT, "dna": logs.DNA}[form]
        path = run / ("training_log.csv" if form == "dna" else "progress.csv")
        logs.progress(path, names, seed, 6, gap="nan" if form == "rlpyt" else "")
    return run, sorted(run.iterdir())


@pytest.mark.parametrize("form", FORMATS)
def test_any_way_of_saving_again_gives_the_clean_result(form):
    rng = random.Random(form)
    for seed in range(40):
        run, files = write(form, seed)
        [clean] = read_groups(run)
        for file in files:
            how = {
                "separator": rng.choice(",;\t"),
                "mark": rng.choice(".,"),
                "encoding": rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
                "end": rng.choice(["\n", "\r\n", "\r"]),
                "quote_all": rng.random() < 0.3,
                "pad": rng.choice([0, 0, 2]),
                "empty": rng.choice([None, "blank", "separators"]),
            }
            file.write_bytes(logs.saved_again(file.read_bytes(), **how))
        [again] = read_groups(run)
        assert logs.numbers([again]) == logs.numbers([clean]), how
        assert (again.subject, again.notes) == (clean.subject, ())


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("how", [{}, {"separator": ";", "mark": ",", "quote_all": True}])
def test_a_cut_at_any_byte_of_the_last_line_never_gives_another_number(form, how):
    _, [file, *_] = write(form)
    data = logs.saved_again(file.read_bytes(), **how)
    start = data.rindex(b"\n", 0, -1) + 1

    def read(length):
        file.write_bytes(data[:length])
        [group] = read_groups(file)
        return (group.trials[0].score, group.trials[0].curve.steps.tolist()), group.notes

    (whole, _), (without, _) = read(len(data)), read(start)
    assert whole != without
    for length in range(start + 1, len(data)):
        try:
            found, notes = read(length)
        except InputError as error:
            found, notes = None, [str(error)]
        assert found == whole or (found in (without, None) and "cut short" in notes[0]), length


def test_a_whole_last_line_needs_no_line_end_unless_its_last_cell_is_the_score():
    for form in ("monitors", "sb3"):
        run, files = write(form)
        clean = logs.numbers(read_groups(run, "loss" if form == "sb3" else None))
        for file in files:
            file.write_bytes(file.read_bytes().rstrip())
        assert logs.numbers(read_groups(run, "loss" if form == "sb3" else None)) == clean
    with pytest.raises(InputError, match=r"line 7 has no line end.*End the line if it is whole"):
        read_groups(run)


@pytest.mark.parametrize("form", FORMATS)
def test_rows_that_were_sorted_are_put_back(form):
    run, [*_, file] = write(form)
    clean = logs.numbers(read_groups(run))
    lines = file.read_bytes().splitlines(keepends=True)
    head = 2 if form == "monitors" else 1
    file.write_bytes(b"".join(lines[:head] + lines[head:][::-1]))
    [group] = read_groups(run)
    assert logs.numbers([group]) == clean
    assert "out of order" in group.notes[0]


@pytest.mark.parametrize("above", ["sep=,\n", "Results of May\nby me,\n\n", "# a comment\n"])
def test_lines_above_the_header_are_skipped(above):
    run, [file] = write("rlpyt")
    clean = logs.numbers(read_groups(run))
    file.write_bytes(above.encode() + file.read_bytes())
    assert logs.numbers(read_groups(run)) == clean


def test_a_quoted_cell_may_take_several_lines():
    rows = [("r", "l", "t", "goal"), (1, 5, 0.5, "[1,\n 2]"), (3, 5, 1.5, "[3]")]
    logs.write_csv("monitor.csv", rows)
    assert read_groups(Path("monitor.csv"))[0].trials[0].score == 2


@pytest.mark.parametrize("gap", ["", "NaN", "#N/A", "n/a"])
def test_a_gap_in_a_summary_is_no_score(gap):
    logs.write_csv("progress.csv", [("CumSteps", "ReturnAverage"), (1, 2.5), (2, gap)])
    [trial] = read_groups(Path("progress.csv"))[0].trials
    assert trial.score == 2.5
    assert np.isnan(trial.curve.values[1:]).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1,2,5\n0,2,3,5\n", "line 2: 4 cell.*decimal commas"),
        ("0,1,2.5\n0,2\n0,3,4.5\n", "line 3: 2 cell"),
        ('0,1,2.5\n"0,2,3.5\n0,3,4.5\n', "line 3: .*unclosed quote"),
        ("0,1,#DIV/0!\n", "line 2, column 'ReturnAverage': '#DIV/0!' is not a number"),
        ("0,1,(2.5)\n", "is not a number"),
        ('0,1,"1,131.9"\n', "thousands separators"),
        ('0,"2,048",2.5\n', "may have a decimal mark or a thousands separator"),
        ("0,2.048,2.5\n", "'2.048' is not a count"),
        ("0,,2.5\n", "line 2, column 'CumSteps': the cell is empty"),
        ('0,1,2.5\n0,2,"3,5"\n', "mixes decimal commas and points"),
        ("0,1,2.5\nloss,CumSteps,ReturnAverage\n0,1,3.5\n", "line 3.*is not a number"),
        ("0,1,2.5\n0,2,3.5\nTotal,3,6\n", "line 4: 'Total' is a summary"),
    ],
)
def test_what_cannot_be_read_is_named(rows, message):
    Path("progress.csv").write_text(f"loss,CumSteps,ReturnAverage\n{rows}")
    with pytest.raises(InputError, match=message):
        read_groups(Path("progress.csv"))


def test_an_episode_without_a_return_is_refused():
    logs.monitor("monitor.csv", [(1, 5, 0.5), ("", 5, 1.5)])
    with pytest.raises(InputError, match="line 4, column 'r': the cell is empty"):
        read_groups(Path("monitor.csv"))


def test_a_gzip_log_is_measured_once_however_often_it_is_read(monkeypatch):
    monkeypatch.setattr(table, "gzip_sizes", measure := mock.Mock(wraps=table.gzip_sizes))
    Path("a.csv.gz").write_bytes(gzip.compress(b"step,r\n1,2\n3,4\n"))
    log = CsvLog(Path("a.csv.gz"), ["r"], [])
    assert [log.logged([name], None).columns[name].tolist() for name in log.names] == [
        [1, 3],
        [2, 4],
    ]
    assert measure.call_count == 1


def test_a_cut_gzip_file_is_refused():
    _, [file] = write("dna")
    Path("training_log.csv.gz").write_bytes(gzip.compress(file.read_bytes())[:-20])
    with pytest.raises(InputError, match="cut or damaged gzip"):
        read_groups(Path("training_log.csv.gz"))
