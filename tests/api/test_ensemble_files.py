"""What the Active Observing code's files cannot say about an ensemble."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, import_run, torch_io
from jaxrl_suite.ensemble.network import Network
from jaxrl_suite.ensemble.synthetic import task_scales
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.interop.active_observing import model_files


def write(timed=True):
    network, scales = Network(timed, "tanh", True, True), task_scales(TASKS["oderl-cancer"])
    weights = network.init(jax.random.key(0), scales, 2, [4] * 3, "xavier")
    Path("model.pt").write_bytes(torch_io.dumps(model_files.to_state_dict(weights, network)))
    return "model.pt"


@pytest.mark.parametrize("key", ["normalize", "normalize_time"])
def test_an_export_predicts_alike_under_the_original_s_default_settings(key):
    run = import_run(write(), "run", **{key: False})
    state = torch_io.load(run.export("out.pt", to="original"))
    Path("bare.pt").write_bytes(torch_io.dumps(state))
    default = import_run("bare.pt", "default")
    obs, action = np.random.default_rng(0).uniform(0, 1, (2, 8, 2))
    found, wanted = (x.model().members(obs, action, np.full(8, 0.1)) for x in (default, run))
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


def test_a_renamed_model_of_fixed_steps_needs_their_length():
    with pytest.raises(InputError, match="add dt="):
        import_run(write(timed=False), "run")
    assert import_run("model.pt", "run", dt=0.4).config["dt"] == 0.4
