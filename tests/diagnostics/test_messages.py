"""The library logs and warns. Only the command prints."""

import logging
from pathlib import Path

import pytest

from jaxrl_suite import JaxrlWarning, train
from tests.support.helpers import TOY


def test_a_call_from_python_prints_nothing(caplog, capfd):
    caplog.set_level(logging.INFO, "jaxrl_suite")
    with pytest.warns(JaxrlWarning, match="Member 0 diverged") as warned:
        train(TOY, breaks_at=1, out="run")
    assert f"Training in {Path('run').absolute()}" in caplog.messages
    assert capfd.readouterr() == ("", "")
    assert warned.pop(JaxrlWarning).filename == __file__
    assert "Member 0 diverged" in Path("run/log.txt").read_text()
