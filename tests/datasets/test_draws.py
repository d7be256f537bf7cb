import numpy as np
import pytest

from jaxrl_suite.datasets.draws import TWO_WORDS_FROM, TorchDraws
from jaxrl_suite.errors import InputError
from tests.support.helpers import reference_cases


@pytest.mark.reference
@pytest.mark.parametrize("policy", ["keep_unfinished", "drop_unfinished"])
def test_integers_are_torchs(policy):
    [settings], [case] = (reference_cases("curation.json", key) for key in ("settings", policy))
    draws = TorchDraws(settings["seed"])
    ranges = {"run": len(case["train_runs"]), "checkpoint": settings["checkpoints_per_run"]}
    for name, limit in ranges.items():
        drawn, first = draws.integers(settings["num_samples"], limit), case[f"first_{name}_draws"]
        assert drawn[: len(first)].tolist() == first
        assert drawn.sum() == case[f"sum_{name}_draws"]


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("curation.json", "permutation"))
def test_permutations_are_torchs(case):
    draws = TorchDraws(case["seed"])
    assert [draws.permutation(len(order)).tolist() for order in case["hidden"]] == case["hidden"]


def test_a_wide_range_takes_two_words_and_any_other_one():
    u = TorchDraws(3).words(8).tolist()
    draws, edge, wide = TorchDraws(3), TWO_WORDS_FROM, 2**62 + 1
    drawn = draws.integers(5, [1, edge, edge - 1, wide, 7])
    expected = [0, (u[1] << 32 | u[2]) % edge, u[3] % (edge - 1), (u[4] << 32 | u[5]) % wide]
    assert drawn.dtype == np.int64
    assert drawn.tolist() == [*expected, u[6] % 7]
    assert [draws.integers(0, 5).size, draws.permutation(0).size, *draws.permutation(1)] == [0] * 3
    assert draws.words(1).tolist() == u[7:]


def test_impossible_draws_are_refused():
    with pytest.raises(InputError, match="64 bits"):
        TorchDraws(2**64)
    with pytest.raises(ValueError, match="empty range"):
        TorchDraws(0).integers(2, [3, 0])
