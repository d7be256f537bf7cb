"""Input past a limit is refused in little memory, and real use lies well inside."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import chardet
import h5py
import numpy as np
import pytest

from jaxrl_suite import torch_io
from jaxrl_suite.datasets import layouts
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.demos import checks, magical, npz
from jaxrl_suite.demos.minari_datasets import write_minari
from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.ensemble.files import Columns, arrays, read_log
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import flatten
from jaxrl_suite.interop.active_observing import model_files as modelled
from jaxrl_suite.interop.dna import flags, games
from jaxrl_suite.interop.pac_vision import weights as evolved
from jaxrl_suite.interop.sb3 import archive as sb3
from jaxrl_suite.io import json_text, limits, yaml_text
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.pac_bayes import matrices
from jaxrl_suite.report import baselines
from jaxrl_suite.report.readers import read_groups
from jaxrl_suite.run import request
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.values import parse_assignments
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.torch_io import limits as torch_limits
from tests.support.helpers import ROOT
from tests.torch_io.files import archive, tensor, zipped

MIB = 2**20
METADATA = json.dumps({"task": "A", "num_actions": 2})


def transitions(path):
    return read_log(str(path), Columns())


def demonstrations(path):
    return read_sources([str(path)])


def file_of(name, data):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return Path(name)


@contextlib.contextmanager
def within(size):
    chardet.detect(b"text")  # Its tables are loaded once, whatever the input.
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def aliases(first, form):
    lines = (f"k{n}: &k{n} {form.format(', '.join([f'*k{n - 1}'] * 10))}" for n in range(1, 10))
    return "\n".join([f"k0: &k0 {first}", *lines])


YAML_BOMBS = {
    "aliases": aliases("[1]", "[{}]"),
    "merges": aliases("{a: 1}", "{{<<: [{}]}}"),
    "a long text, often": f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 300}]",
    "a ring": "a: &a {b: *a}",
    "depth": "a: " + "[" * 33 + "]" * 33,
    "depth by aliases": "\n".join(["- &k0 1", *(f"- &k{n + 1} [*k{n}]" for n in range(40))]),
    "values": f"a: [{'1,' * 1_000_001}]",
    "lines": "-\n" * 1_000_001,
}


@pytest.mark.parametrize("name", YAML_BOMBS)
def test_a_yaml_bomb(name):
    path = file_of("a.yaml", YAML_BOMBS[name])
    with within(10 * MIB), pytest.raises(InputError, match="expands past 1,000,000 values"):
        read_yaml(path)


def test_endless_numbers_and_keys():
    with pytest.raises(InputError, match="more than 100 digits"):
        parse_assignments([f"a={'9' * 5000}"])
    with pytest.raises(InputError, match="more than 500 characters"):
        read_yaml(file_of("a.yaml", f"{'a' * 300}: {{{'b' * 300}: 1}}"))
    ring = {}
    ring["a"] = ring
    with pytest.raises(InputError, match="over 500 characters"):
        flatten(ring)


@pytest.mark.parametrize(
    "config",
    [
        {"seeds": 10**9},
        {"seeds": 1000, "sweep": {"a": range(1000), "b": range(1000)}},
        {"draws": 10**9, "sweep": {"a": "uniform:0:1"}},
        {"sweep": {f"env_params.k{n}": [0, 1] for n in range(100)}},
    ],
    ids=["seeds", "grid", "draws", "keys"],
)
def test_a_sweep_of_a_billion_members(config):
    with within(MIB), pytest.raises(InputError, match="members, and the limit is 1,000,000"):
        Request.of(config).size()


def test_an_endless_list_of_values():
    for values in (range(10**9), itertools.count()):
        with pytest.raises(InputError, match="more than 1,000,000 values"):
            Request.of({"sweep": {"a": values}})
    assert Request.of({"seeds": 1000, "sweep": {"a": range(1000)}}).size() == 10**6


@pytest.mark.parametrize("depth", [65, 900, 100_000])
def test_deep_json(depth):
    text = '{"a":' * depth + "1" + "}" * depth
    with pytest.raises(InputError, match="more than 64 levels"):
        layouts.declared(text)
    file_of("progress.csv", "step,ReturnAverage\n1,2\n")
    file_of("params.json", text)
    [group] = read_groups(Path())
    assert (group.trials[0].score, "more than 64 levels" in group.notes[0]) == (2, True)


def _read_run(text):
    return RunFolder(file_of("run.json", text).parent).read_record()


def _read_evolved_note(text):
    for name in ("mu_a.pt", "logvar_a.pt"):
        Path(name).write_bytes(torch_io.dumps({}, text))
    return evolved.read_note(Path("mu_a.pt"))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (_read_run, "run.json cannot be read: .* 64 levels"),
        (lambda text: Manifest.load(file_of("manifest.json", text)), "64 levels"),
        (lambda text: flags.read_flags(file_of("params.txt", text)), "64 levels"),
        (lambda text: games.read_note({games.NOTE: text}, "a.pt"), "a.pt is damaged: its note"),
        (lambda text: modelled.read_note(text, "a.pt"), "a.pt is damaged: its note"),
        (_read_evolved_note, "a.pt is damaged: its note"),
    ],
    ids=["run", "manifest", "flags", "agent", "ensemble", "evolution"],
)
def test_deep_json_in_a_saved_file(read, message):
    with pytest.raises(InputError, match=message):
        read('{"a":' * 100_000 + "1" + "}" * 100_000)


def test_json_at_and_past_its_limits():
    assert json_text.parse_json("[" * 64 + "]" * 64) == json.loads("[" * 64 + "]" * 64)
    text = f"[{'[],' * 1_000_001}[]]"
    with within(MIB), pytest.raises(ValueError, match="more than 1,000,000 values"):
        json_text.parse_json(text)


@pytest.mark.parametrize(
    ("read", "start", "message"),
    [
        (read_yaml, b"", "too large for a config"),
        (baselines._read, b"", "too large for the baselines"),
        (layouts.declared, b"", "too large for shapes"),
        (transitions, b"", "no line end"),
        (transitions, b"\x89PNG\r\n", "binary"),
        (read_groups, b"", "no line end"),
        (torch_io.load, b"", "not a torch file"),
        (matrices.read_costs, b"", "not a .npy file"),
        (matrices.read_costs, b"\x93NUMPY", "over 1 GiB"),
    ],
)
def test_a_huge_file_of_the_wrong_kind(read, start, message):
    with Path("huge").open("wb") as file:
        file.write(start)
        file.truncate(2**31)  # It takes no room on the disk.
    with within(10 * MIB), pytest.raises(InputError, match=message):
        read(Path("huge"))


def gzip_bomb():
    return gzip.compress(b"0,0\n" * (MIB // 4)) * 10_000


def compressed(**contents):
    np.savez_compressed(file := io.BytesIO(), **contents)
    return file.getvalue()


def deflated(**members):
    return archive(members, zipfile.ZIP_DEFLATED)


ZEROS = np.zeros(8 * MIB, np.uint8)
ZIP_BOMBS = {
    "a.csv.gz": (transitions, gzip_bomb),
    "monitor.csv.gz": (read_groups, gzip_bomb),
    "a.pt.gz": (torch_io.load, gzip_bomb),
    "a.pkl": (torch_io.load_pickle, gzip_bomb),
    "a.npz": (transitions, lambda: compressed(obs=ZEROS, action=ZEROS)),
    "a.pt": (torch_io.load, lambda: zipped(tensor(), ZEROS, zipfile.ZIP_DEFLATED)),
    "a.zip": (sb3.Archive, lambda: deflated(data=b"{}", **{"policy.pth": ZEROS.tobytes()})),
}


@pytest.mark.parametrize("name", ZIP_BOMBS)
def test_a_zip_bomb(name, monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 4 * MIB)
    read, make = ZIP_BOMBS[name]
    path = file_of(name, make())
    with (
        within(path.stat().st_size + 4 * MIB),
        pytest.raises(InputError, match=rf"{re.escape(name)} expands .* as a zip bomb does"),
    ):
        read(path)


def test_real_numbers_are_no_bomb_and_pictures_beside_them_are_not_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    obs = np.random.default_rng(0).normal(size=(128, 2)).astype("f4")
    path = file_of(
        "a.npz", compressed(obs=obs, action=obs[:, 0], video=ZEROS.reshape(128, 256, -1))
    )
    with within(MIB):
        assert transitions(path).obs.tolist() == obs[:-1].tolist()


def test_demonstrations_may_pack_tightly_if_their_arrays_fit_each_other(monkeypatch):
    for module in (limits, npz):
        monkeypatch.setattr(module, "FREE_BYTES", MIB)
    frames = ZEROS.reshape(128, 256, 256, 1)
    path = file_of("a.npz", compressed(observations=frames, actions=[0] * 127, metadata=METADATA))
    assert demonstrations(path)[0].episodes[0].frames.shape == frames.shape
    path = file_of("a.npz", compressed(observations=frames, actions=[0], metadata=METADATA))
    with within(MIB), pytest.raises(InputError, match="1 actions and 128 observations"):
        demonstrations(path)


def header_of(shape, descr="<f8"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (header_of((10**6, 10**6)), "does not match its header"),
        (header_of((0, 10**12)), "1,000,000,000,000 columns"),
        (header_of((10**12,), "<U0"), "zip bomb"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(8 * MIB), "damaged"),
    ],
    ids=["shape", "columns", "empty texts", "header"],
)
def test_an_array_is_not_allocated_on_its_headers_word(member, message):
    path = file_of("a.npz", deflated(**{"obs.npy": member}))
    with within(MIB), pytest.raises(InputError, match=message):
        transitions(path)


def test_a_pickle_of_endless_objects(monkeypatch):
    monkeypatch.setattr(torch_limits, "FREE_INSTRUCTIONS", 1000)
    bomb = zipped(b"]" * MIB)
    file_of("a.pt", gzip.compress(bomb))
    file_of("a.zip", deflated(data=b"{}", **{"policy.pth": bomb}))
    for read, name in ((torch_io.load, "a.pt"), (sb3.Archive, "a.zip")):
        with within(5 * MIB), pytest.raises(InputError, match="too many instructions"):
            read(Path(name))


def test_an_hdf5_file_that_declares_more_than_its_metadata(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = compressed(observations=np.ones((2, 2)), actions=[0], metadata=METADATA)
    write_minari("minari:a-v0", demonstrations(file_of("a.npz", data))[0])
    with h5py.File("a-v0/data/main_data.hdf5", "a") as file:
        file.create_dataset("episode_0/infos/a", (2**31,), "f4", chunks=(1024,))
    with within(10 * MIB), pytest.raises(InputError, match="more than the limit of 4 GiB"):
        demonstrations("minari:a-v0")


def test_the_manual_states_the_limits():
    def binary(size):
        return f"{size // 2**30} GiB" if size >= 2**30 else f"{size // MIB} MiB"

    stated = {
        "A small text file": [f"{limits.MAX_TEXT:,}"],
        "YAML": [f"{limits.MAX_VALUES:,}", f"{limits.MAX_TEXT:,}", f"{limits.MAX_DEPTH} levels"],
        "A dotted key": [f"{limits.MAX_KEY} characters", f"{yaml_text.MAX_DIGITS} digits"],
        "Other JSON": [f"{limits.MAX_VALUES:,}", f"{json_text.MAX_LEVELS} levels"],
        "A sweep": [f"{request.MAX_MEMBERS:,}"],
        "A compressed log": [binary(limits.FREE_BYTES), f"{limits.MAX_PACKING} times"],
        "A CSV log": [
            f"{limits.MAX_TEXT:,}",
            f"{csv.field_size_limit():,}",
            f"{limits.MAX_CELL:,}",
        ],
        "An `.npz` log": [f"{arrays.MAX_COLUMNS:,}"],
        "A torch file": [binary(torch_limits.MAX_BYTES), f"{torch_limits.MAX_RATIO} times"],
        "The pickle": [f"{torch_limits.FREE_INSTRUCTIONS:,}", f"{torch_limits.MAX_RATIO} for"],
        "A Stable-Baselines3": list(map(binary, sb3._LARGEST.values())),
        "Demonstrations": [
            binary(checks.MAX_BYTES),
            f"{npz._MAX_EPISODES:,}",
            binary(npz._MAX_METADATA),
        ],
        "A MAGICAL": [binary(magical.MAX_BYTES), f"{magical._MAX_INSTRUCTIONS:,}"],
        "A file of costs": [binary(matrices.MAX_BYTES)],
    }
    page = (ROOT / "docs/formats.md").read_text("utf-8").partition("## Limits")[2]
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", page, re.MULTILINE)[1:]
    for (subject, limit), (start, figures) in zip(rows, stated.items(), strict=True):
        assert subject.startswith(start)
        assert all(figure in limit for figure in figures), subject
