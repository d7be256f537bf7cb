"""Files that earlier releases wrote still open, and those of later ones are refused.

If one of these fails, change the code. The examples are never edited.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from jaxrl_suite import InputError, formats, load_dataset, load_run, train, trees
from tests.formats.values import READERS, SETS, TRAINED, exported, values_of
from tests.support.helpers import call, rows

every_set = pytest.mark.parametrize("examples", SETS, ids=lambda path: path.name, indirect=True)


@pytest.fixture
def examples(request):
    """A copy in the working directory, with new dates, as a download has."""
    source = getattr(request, "param", SETS[-1])
    shutil.copytree(source, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)


def read(path):
    return json.loads(Path(path).read_text())


def edit(path, change):
    Path(path).write_text(json.dumps(change(read(path))))


def going_on(name):
    return {"demos": "demos.npz"} if name == "imitation" else {}


@every_set
@pytest.mark.parametrize("name", READERS)
def test_an_example_gives_its_recorded_values(examples, name):
    found = values_of(Path(name))
    for key, value in read("values.json")[name].items():
        np.testing.assert_allclose(found[key], value, rtol=1e-4, atol=1e-6, err_msg=key)


@every_set
@pytest.mark.parametrize("name", [*TRAINED, "imported"])
def test_a_run_s_weights_are_read_bit_for_bit(examples, name):
    run = load_run(name)
    for member in run.members:
        weights = trees.to_arrays(run.weights(member.index, "last"))
        assert trees.sha256(weights) == member.params_sha256


@every_set
def test_a_policy_is_exported_as_it_was(examples):
    description, tensors = exported(load_run("ppo").export("now.safetensors", to="safetensors"))
    before, tensors_before = exported("policy.safetensors")
    if description["version"] == before["version"]:
        assert description == before
    assert tensors.keys() == tensors_before.keys()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor, tensors_before[name], rtol=1e-6, err_msg=name)


@pytest.mark.slow
@every_set
@pytest.mark.parametrize("name", TRAINED)
def test_a_stopped_run_goes_on_to_its_end(examples, name):
    before, logged = load_run(name), rows(name)
    assert logged
    assert {member.status for member in before.members} == {"stopped"}
    run = train(name, **going_on(name))
    for member, then in zip(run.members, before.members, strict=True):
        assert (member.status, member.steps) == ("finished", run.config["total_steps"])
        assert member.params_sha256 != then.params_sha256
        assert np.isfinite(member.score)
    # Each member's first interval was whole. A row of part of the second gives way to all of it.
    now = [{column: row[column] for column in logged[0]} for row in rows(name)]
    assert now[::2] == logged[:: len(logged) // len(run.members)]
    assert [float(row["Diagnostics/CumSteps"]) for row in now[1::2]] == [
        member.steps for member in run.members
    ]


def test_a_run_that_is_older_than_its_trainer_s_keys_opens_and_restores(examples, capfd):
    later = ("tvf", "rnd", "adam_beta1", "precision", "log_to", "chunk_length")

    def older(record):
        config = record["config"].copy()
        for key in later:
            del config[key]
        return record | {"config": config}

    edit("ppo/run.json", older)
    expected = read("values.json")["ppo"]["outputs"]
    np.testing.assert_allclose(values_of(Path("ppo"))["outputs"], expected, rtol=1e-4, atol=1e-6)
    code, out, err = call(capfd, "train", "ppo", "--dry-run", "--json")
    assert code == 0, err
    assert json.loads(out)["restores"] == str(Path("ppo").absolute())


def test_the_newest_examples_have_the_present_versions(examples):
    with np.load("demos.npz") as demos:
        assert json.loads(demos["metadata"].item())["version"] == formats.DEMONSTRATIONS
    assert read("ppo/run.json")["format_version"] == formats.RUN
    assert read("manifest.json")["format_version"] == formats.MANIFEST
    assert read("certificate/certificate.json")["format_version"] == formats.CERTIFICATE
    assert yaml.safe_load(Path("ppo/config.yaml").read_text()) == read("ppo/run.json")["config"]


def test_an_older_manifest_opens_once_the_version_has_risen(examples, monkeypatch):
    monkeypatch.setattr(formats, "MANIFEST", formats.MANIFEST + 1)
    assert load_dataset("manifest.json").best_metric == read("manifest.json")["optimal_metric"]


READING = {
    "ppo/run.json": [
        "train ppo",
        "train ppo --dry-run",
        "train ppo/cartpole --out ppo",
        "train ppo/cartpole init_from=ppo",
        "eval ppo",
        "report ppo",
        "report .",
        "report ppo/progress.csv",
        "record ppo --out new.npz",
        "plan ppo --policy random",
        "certify ppo",
        "draw ppo --out new.png",
        "export ppo --to viskit --out new",
    ],
    "certificate/certificate.json": ["draw evolution --certificate certificate --out new.png"],
    "manifest.json": [
        "dataset import manifest.json --out new.npy",
        "dataset curate dataset --out manifest.json",
    ],
}


@pytest.mark.parametrize(
    ("file", "line"), [(file, line) for file, lines in READING.items() for line in lines]
)
def test_a_newer_file_is_refused_whatever_else_it_holds(examples, file, line, capfd):
    edit(file, lambda _: {"format_version": 99, "dataset_from_here": "dataset"})
    before = Path(file).read_bytes()
    code, _, err = call(capfd, *line.split())
    assert code == 2
    assert "has format version 99, and " in err
    assert err.endswith("Upgrade jaxrl-suite.\n")
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("version", [99, 99.0, "99"])
def test_newer_demonstrations_are_refused(version):
    np.savez("demos.npz", metadata=json.dumps({"version": version}))
    with pytest.raises(InputError, match=r"has format version 99, and .*Upgrade jaxrl-suite"):
        train("imitation/recorded", demos="demos.npz")
