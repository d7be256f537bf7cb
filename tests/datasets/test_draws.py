import numpy as np
import pytest

from jaxrl_suite.datasets.curation import Settings
from jaxrl_suite.datasets.statistics import draw_checkpoints
from jaxrl_suite.errors import InputError
from tests.support.helpers import reference_cases


@pytest.mark.reference
@pytest.mark.parametrize("policy", ["keep_unfinished", "drop_unfinished"])
def test_integers_are_torchs(policy):
    [settings], [case] = (reference_cases("curation.json", key) for key in ("settings", policy))
    counts = np.full(len(case["train_runs"]), settings["checkpoints_per_run"])
    draws = draw_checkpoints(counts, settings["num_samples"], settings["seed"])
    for name, drawn in zip(("run", "checkpoint"), draws, strict=True):
        first = case[f"first_{name}_draws"]
        assert drawn[: len(first)].tolist() == first
        assert drawn.sum() == case[f"sum_{name}_draws"]


def test_a_seed_that_torch_would_not_take_is_refused():
    with pytest.raises(InputError, match="64 bits"):
        Settings(seed=2**64)
