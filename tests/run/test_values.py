from pathlib import Path

import pytest

from jaxrl_suite import InputError
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.values import parse_assignments, parse_sweeps


def read(text, encoding="utf-8"):
    Path("config.yaml").write_bytes(text.encode(encoding))
    return read_yaml(Path("config.yaml"))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("1e-4", 1e-4),
        ("1E-4", 1e-4),
        ("2.5e4", 25_000.0),
        ("1_000_000", 1_000_000),
        ("1e6", 1e6),
        (".5", 0.5),
        ("-3", -3),
        ("010", 10),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("None", None),
        ("False", False),
        ("[64, 1e2]", [64, 100.0]),
        ("'1e6'", "1e6"),
        ("envs/a b.py:Env", "envs/a b.py:Env"),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(text, meant):
    for found in (read(f"key: {text}")["key"], parse_assignments([f"key={text}"])["key"]):
        assert (found, type(found)) == (meant, type(meant))


def test_whole_numbers_and_lists_are_taken_as_users_write_them():
    for widths in ("64,32", "[64,32]"):
        typed = parse_assignments(["env=CartPole-v1", "total_steps=1e6", f"widths={widths}"])
        config = PPOConfig.parse(typed)
        assert (repr(config.total_steps), config.widths) == ("1000000", (64, 32))


def test_a_sweep_splits_at_commas_outside_brackets():
    found = parse_sweeps(["widths=[8],[8,8]", "rate=1e-4, 3e-4,none"])
    assert found == {"widths": [[8], [8, 8]], "rate": [1e-4, 3e-4, None]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    assert read("# é\r\na: 1\r\nb: é\r\n", encoding) == {"a": 1, "b": "é"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [1, 2\nc: 3\n", "line 3.*from line 2"),
        ("a: 1\n\tb: 2\n", "line 2"),
        ("a: 1\nb: 2\na: 3\n", "line 3.*a is set twice"),
        ("a: 1\nb: \x00\n", "line 2"),
        ("a: !!python/name:os.getcwd\n", "line 1"),
        ("a: &a [*a]\n", "expands past"),
        ("a: " + "[" * 5000, "broken YAML"),
        ("", "key: value"),
        ("- 1\n", "key: value"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_broken_yaml_names_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read(text)
