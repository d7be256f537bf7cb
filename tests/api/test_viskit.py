import csv
import json
import shutil
from pathlib import Path

import pytest

from jaxrl_suite import load_run, train
from jaxrl_suite.interop import viskit
from jaxrl_suite.run.labels import setting_name
from jaxrl_suite.store.folder import RunFolder
from tests.support.helpers import SUPPORT, TOY, call, contents


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run whose trainer's source is gone."""
    folder = tmp_path_factory.mktemp("viskit")
    code = Path(shutil.copy(SUPPORT / "toy.py", folder))
    sweep = {"breaks_at": [1, 99]}
    run = train(TOY, trainer=f"{code}:Walk", out=folder / "walk", seeds=2, seed=7, sweep=sweep)
    code.unlink()
    return run.path


def export(capfd, run, *options):
    return call(capfd, "export", run, "--to", "viskit", "--out", "out", *options)


def lines(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def test_every_member_gets_a_folder(trained, capfd, monkeypatch):
    monkeypatch.setattr(viskit, "_HELD_CELLS", 50)
    code, out, _ = export(capfd, trained, "--json")
    assert code == 0
    assert (json.loads(out)["member"], json.loads(out)["file"]) == (None, str(Path.cwd() / "out"))
    header, *rows = lines(trained / "progress.csv")
    for index in range(4):  # The first two diverged before their first row.
        folder = Path("out", ["0_breaks_at=1", "1_breaks_at=99"][index // 2], f"run_{index}")
        assert {path.name for path in folder.iterdir()} == {
            "progress.csv",
            "params.json",
            "debug.log",
        }
        own = [row[1:] for row in rows if row[0] == str(index)]
        assert len(own) == 7 * (index // 2)
        assert lines(folder / "progress.csv") == [header[1:], *own]
        params = json.loads((folder / "params.json").read_text())
        assert list(params.items())[-3:] == [
            ("seed", 7 + index % 2),
            ("name", "walk"),
            ("run_ID", index),
        ]
        assert (params["breaks_at"], params["size"]) == ([1, 99][index // 2], 3)
        assert params["status"] == ["diverged", "finished"][index // 2]
        assert params["swept"] == {"breaks_at": params["breaks_at"]}
        assert not {"sweep", "seeds", "log_interval"} & params.keys()


def test_one_member_of_a_table_with_blanks_and_half_a_line(trained):
    table = Path(shutil.copytree(trained, "run"), "progress.csv")
    whole = [row[1:] for row in lines(table) if row[0] in ("member", "3")]
    table.write_text("\ufeff" + table.read_text().replace("nan", "") + "3,21,0.")
    assert load_run("run").export("out", to="viskit", member=3) == Path("out")
    [found] = Path("out").rglob("progress.csv")
    assert lines(found) == whole
    assert len(list(load_run("run").export("all", to="viskit").rglob("progress.csv"))) == 4


def test_nothing_is_replaced_unasked_or_by_half_an_export(trained, capfd):
    assert export(capfd, trained, "--member", 2)[0] == 0
    before = contents("out")
    code, _, err = export(capfd, trained)
    assert (code, "--overwrite" in err) == (2, True)
    with Path(shutil.copytree(trained, "run"), "progress.csv").open("a") as file:
        file.write("2,damaged\r\n")
    code, _, err = export(capfd, "run", "--overwrite")
    assert (code, "Line 16 of" in err) == (2, True)
    assert export(capfd, trained, "--member", 4)[0] == 2
    Path("run/progress.csv").unlink()
    assert "has no log rows" in export(capfd, "run")[2]
    assert contents("out") == before
    assert export(capfd, trained, "--overwrite")[0] == 0
    assert len(list(Path("out").rglob("progress.csv"))) == 4


def test_any_swept_value_makes_one_short_folder_name(trained):
    record = RunFolder(trained).read_record()
    record.members[0].swept = {"data": "../../a b/c.npz", "widths": [64, 64]}
    record.members[2].swept = {"data": "x" * 999}
    assert setting_name(record, 0) == "0_data=.._.._a_b_c.npz,widths=64_64"
    assert setting_name(record, 2) == "1_data=" + "x" * 73
