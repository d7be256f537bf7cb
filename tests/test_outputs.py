"""What a command may replace."""

import shutil
from pathlib import Path

import pytest

from jaxrl_suite import InputError
from jaxrl_suite.io.outputs import write_output, write_outputs
from tests.formats.values import SETS
from tests.support.helpers import call, contents

PAGE, FIGURE, OTHER = Path("page.html"), Path("figures/a.png"), Path("figures/b.png")


def test_only_unchanged_output_of_the_same_inputs_is_replaced():
    write_outputs({PAGE: b"1", FIGURE: b"1"}, False, "x")
    write_outputs({PAGE: b"2", FIGURE: b"2"}, False, "x")
    before = contents(".")
    assert before[FIGURE] == b"2"
    for inputs in ("y", None):
        with pytest.raises(InputError, match=r"page\.html exists.*--overwrite"):
            write_outputs({PAGE: b"3", FIGURE: b"3"}, False, inputs)
    assert contents(".") == before

    FIGURE.write_bytes(b"retouched")
    with pytest.raises(InputError, match=r"a\.png exists"):
        write_outputs({PAGE: b"3", FIGURE: b"3"}, False, "x")
    assert PAGE.read_bytes() == b"2"
    write_outputs({PAGE: b"3", FIGURE: b"3"}, True, "y")
    assert FIGURE.read_bytes() == b"3"


def test_only_its_own_stale_files_are_removed():
    write_outputs({PAGE: b"1", FIGURE: b"1", OTHER: b"1"}, False, "x")
    OTHER.write_bytes(b"retouched")
    Path("figures/mine.png").write_bytes(b"mine")
    write_output(PAGE, b"2", True, "x")
    assert {path.name for path in Path("figures").iterdir()} == {"b.png", "mine.png"}


def test_a_receipt_removes_nothing_outside_its_folder():
    write_outputs({Path("out/page.html"): b"1", Path("curves.csv"): b"1"}, False, "x")
    write_output(Path("out/page.html"), b"2", False, "x")
    assert Path("curves.csv").exists()


@pytest.mark.parametrize("place", ["ppo/checkpoints/0/24/weights", "ppo/checkpoints/0/99", "link"])
@pytest.mark.parametrize(
    "line",
    [
        "draw evolution --show parameters --overwrite --out {}/new.png",
        "export ppo --to safetensors --overwrite --out {}/new.safetensors",
        "export ppo --to viskit --overwrite --out {}/new",
        "record ppo --episodes 1 --overwrite --out {}/new.npz",
        "report ppo --out {}/new.html",
        "certify --costs certificate/costs.npy --out {}/new",
        "dataset curate dataset --test-runs 1 --out {}/new.json",
        "dataset import dataset --out {}/new",
        "train ppo/cartpole --out {}/new",
    ],
)
def test_nothing_is_written_among_a_run_s_checkpoints(line, place, capfd):
    shutil.copytree(SETS[0], ".", dirs_exist_ok=True)
    Path("link").symlink_to("ppo/checkpoints/0")
    before = sorted(Path("ppo").rglob("*"))
    code, _, err = call(capfd, *line.format(place).split())
    assert (code, "keeps its checkpoints there" in err) == (2, True), err
    assert sorted(Path("ppo").rglob("*")) == before


def test_draw_replaces_only_the_same_picture(capfd):
    shutil.copytree(SETS[0], ".", dirs_exist_ok=True)
    line = ("draw", "evolution", "--show", "parameters", "--out", "mine.png")
    Path("mine.png").write_bytes(b"mine")
    assert call(capfd, *line)[0] == 2
    assert Path("mine.png").read_bytes() == b"mine"
    assert call(capfd, *line, "--overwrite")[0] == 0
    assert call(capfd, *line)[0] == 0
    assert call(capfd, *line, "--weights", "last")[0] == 2
