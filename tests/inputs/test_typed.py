"""Configs, arguments and the other small texts that users type."""

import contextlib
import json
import math
import random
import socket
from pathlib import Path

import pytest

from jaxrl_suite.cli.dataset_import import _indices
from jaxrl_suite.datasets import layouts, reader
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.fields import flatten, kind_of, nest
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.interop.pac_vision import config as original_config
from jaxrl_suite.io.yaml_text import NAMING_KEYS, read_yaml
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.devices import read_disallowed
from jaxrl_suite.run.draws import Distribution, is_distribution
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.values import parse_assignments, parse_sweeps
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest
from tests.inputs.generators import is_same, mapping, number, survivors, trying, value

CONFIGS = {
    PPOConfig: {"env": "CartPole-v1", "total_steps": 1000},
    EnsembleConfig: {"env": "pendulum", "total_steps": 10},
    EvolutionConfig: {"task": "biped", "total_steps": 10},
    ImitationConfig: {"demos": "a.npz", "total_steps": 10},
    Settings: {},
}
YAML = b"""# A config
trainer: ppo
name: "a\\tb"
base: &base {rate: 1e-4, on: yes}
more:
  <<: *base
  widths: [64, 1_000]
sweep:
  gamma:
    - 0.9
    - none
"""


def read(data):
    Path("config.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_yaml(Path("config.yaml"))


def test_a_config_comes_back_from_json_and_from_a_runs_folder():
    rng = random.Random(0)
    for _ in range(60):
        config = mapping(rng)
        options = {"indent": rng.choice([None, 2, "\t"]), "ensure_ascii": rng.random() < 0.5}
        text = json.dumps(config, **options).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        with trying(config):
            assert is_same(read(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))), config)
            RunFolder(Path()).write_config(RunManifest.model_construct(config=config))
            assert is_same(read_yaml(Path("config.yaml")), config)


def test_values_come_back_from_arguments():
    rng = random.Random(0)
    for _ in range(100):
        given = value(rng)
        items = [rng.choice([number(rng), [number(rng), number(rng)], None]) for _ in range(3)]
        with trying((given, items)):
            assert is_same(parse_assignments([f"a.b={json.dumps(given)}"]), {"a.b": given})
            assert is_same(parse_sweeps([f"k={','.join(map(json.dumps, items))}"]), {"k": items})


def test_dotted_keys_come_back_from_sections():
    rng = random.Random(0)
    for _ in range(100):
        flat = flatten(mapping(rng))
        assert flatten(nest(flat)) == flat


def test_a_damaged_config_is_plain_data_or_is_refused():
    for config in survivors(read, YAML, 500):
        assert repr(json.loads(json.dumps(config))) == repr(config)
        with trying(config), contextlib.suppress(InputError):
            nest(Request.of(config).values)


def test_a_damaged_config_of_the_original_is_translated_or_refused():
    text = json.dumps({"example": "biped", "num_itr": 5, "actions": {"1": 0.5, "0": -0.5}})
    for ours, _ in survivors(lambda x: original_config.translate(read(x), "x"), text, 200):
        assert (ours["trainer"], ours["task"]) == ("evolution", "biped")


@pytest.mark.parametrize("parse", [parse_assignments, parse_sweeps])
def test_a_damaged_argument_is_read_or_refused(parse):
    for found in survivors(lambda text: parse([text]), "k=[1e-4,'a',{b: [2]}]", 300):
        assert len(found) == 1


def test_a_damaged_range_stays_in_its_bounds_or_is_refused():
    def draw(text):
        if not is_distribution(text):
            raise InputError("It is a list of values.")
        found = Distribution.parse("k", text)
        return found, found.draw(0, 0)

    for found, drawn in survivors(draw, "loguniform:1.5e-4:1000.25", 1000):
        assert found.low < drawn < found.high
        assert Distribution.parse("k", str(found)) == found


@pytest.mark.parametrize("config", CONFIGS)
def test_any_value_of_any_key_is_taken_or_refused(config):
    rng, keys = random.Random(0), list(config.declared())
    odd = [0, -1, 1e-320, 1e300, 10**99, math.nan, "", ",", [], [[]], [None], "1e999"]
    for _ in range(250):
        given = {rng.choice(keys): rng.choice([value(rng, 1), rng.choice(odd)])}
        with trying(given), contextlib.suppress(InputError):
            found = config.parse(CONFIGS[config] | flatten(given))
            assert config.parse(found.flat()) == found
            if config is not Settings:
                assert all(abs(x).max(initial=0) < math.inf for x in found.hypers().values())


@pytest.mark.parametrize("typed", ["007", "2024_01_02", "1.10", "1e3"])
def test_a_name_that_looks_like_a_number_stays_as_typed(typed):
    assert parse_assignments([f"dataset={typed}"]) == {"dataset": typed}
    assert parse_sweeps([f"init_from=1,{typed}"]) == {"init_from": ["1", typed]}
    found = read(
        f"a: &a {typed}\nname: *a\nshaping: {{agent: {typed}}}\nsweep: {{data: [{typed}]}}"
    )
    assert found.pop("a") == float(typed)
    assert flatten(found) == {"name": typed, "shaping.agent": typed, "sweep.data": [typed]}
    assert parse_assignments(["name=none"]) == {"name": None}


def test_every_key_that_takes_a_path_stays_as_typed():
    declared = {key: x for config in CONFIGS for key, x in config.declared().items()}
    assert {k for k, x in declared.items() if kind_of(x) in ("files", "saved_run")} <= NAMING_KEYS
    assert declared.keys() >= NAMING_KEYS


@pytest.mark.parametrize("text", ["0,001", "512,1,024", "[1,024]"])
def test_a_number_with_a_comma_is_not_taken_for_two(text):
    for parse in (parse_assignments, parse_sweeps):
        with pytest.raises(InputError, match="would be read as two numbers"):
            parse([f"k={text}"])
    assert parse_sweeps(["k=0,1,0.05,100,0"]) == {"k": [0, 1, 0.05, 100, 0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {b: 1}\na.b: 2", "line 2.*a.b is set twice"),
        ("```yaml\na: 1\n```", "delete the lines that start with ```"),
        ('// mine\n{"a": 1,\n"b": 2}', "a comment starts with #"),
        ("a:\n\tb: 1", "indent with spaces"),
        ('a: "C:\\Users"', "line 1"),
        ("a: !!bool maybe", "'maybe' is no bool"),
        ("a: !!int [1]", "line 1"),
        (bytes(range(256)), "not text. Save it as text in UTF-8"),
    ],
)
def test_a_slip_in_a_config_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("word", ["é", "été", "T °C", "µ", "m/s²", "€", "Größe"])
def test_a_short_text_keeps_its_letters_in_any_encoding(word, encoding):
    assert read(f"a: 1\nname: {word}\n".encode(encoding)) == {"a": 1, "name": word}


def test_merged_keys_may_be_set_again_and_keys_are_text():
    found = read("a: &a {on: 1, b: 2}\nc: {<<: *a, b: 3}")
    assert found["c"] == {"on": 1, "b": 3}


def disallowed(text, encoding="utf-8"):
    Path("disallowed_devices.txt").write_text(text, encoding)
    return read_disallowed()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"box.lab": ["cuda:0", "cuda:1"], "other": ["cpu"]}',
        "{'BOX': [0, '1'],}",
        'box: "GPU:0, cuda1"  # until Monday',
    ],
)
def test_disallowed_devices_as_they_are_typed(text, encoding, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "box.lab")
    assert disallowed(text, encoding) == ["cuda:0", "cuda:1"]


def test_a_full_name_fits_a_short_one_but_not_another_domain(monkeypatch):
    for host, found in {"box": ["cpu"], "box.home": [], "boxer": []}.items():
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        assert disallowed("box.lab: cpu") == found


def test_disallowed_devices_that_would_match_nothing_are_refused(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "box")
    assert disallowed("") == disallowed("box:") == disallowed("box: []") == []
    for text in ('{"box": ["cdua:0"]}', "cuda:0", '{"box": [0], "box": [1]}', "box: [true]"):
        with pytest.raises(InputError, match="It should be JSON such as"):
            disallowed(text)
    for names in survivors(disallowed, '{"box": ["cuda:0", 1, "cpu"]}', 200):
        assert all(name.partition(":")[0] in ("cpu", "cuda", "tpu") for name in names)


def test_shapes_come_back_or_are_refused():
    text = '{"fc.weight": [10, 4], "fc.bias": [10]}'
    Path("shapes.json").write_text(text, "utf-16")
    assert layouts.declared("shapes.json").shapes == {"fc.weight": (10, 4), "fc.bias": (10,)}
    for layout in survivors(layouts.declared, text, 300):
        assert layouts.Layout.from_json(layout.to_json()) == layout


def test_damaged_indices_are_read_or_refused():
    for text in ("0:200:10", "0,-1,17"):
        assert all(isinstance(x, slice | list) for x in survivors(_indices, text, 200))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["000001\r\n000020\r\n", "000001, 000020", '"1"\n"20"\n'])
def test_a_list_of_ids_that_was_saved_again(text, encoding):
    (folder := Path("000001_000002_000020")).mkdir()
    (folder / reader.SET_ASIDE).write_text(text, encoding)
    assert reader.ids_in(folder) == ["000002"]
