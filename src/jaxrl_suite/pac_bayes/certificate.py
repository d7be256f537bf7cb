"""From a matrix of costs to a posterior over its policies, and its bound. This imports no JAX."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxrl_suite.errors import InputError, check_count
from jaxrl_suite.pac_bayes import certificate_folder, matrices
from jaxrl_suite.pac_bayes.bounds import FORMULAS, bounds_of, check_delta
from jaxrl_suite.pac_bayes.posterior import gibbs_posterior

_TESTS = "--test-environments"

Matrix = Float[np.ndarray, "environments policies"]


def certify_costs(
    costs: ArrayLike | os.PathLike[str],
    test_costs: ArrayLike | os.PathLike[str] | None = None,
    *,
    environments: int | None = None,
    test_environments: int | None = None,
    policies: int | None = None,
    delta: float = 0.01,
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Bound the expected cost of the best mixture of policies, given their costs.

    Args:
        costs: An array or a .npy file of costs in [0, 1]. Its rows are independent environments
            that played no part in making the policies, and its columns are the policies.
        test_costs: The same policies in other environments, for `test_cost`.
        environments: Use only the first so many rows of `costs`.
        test_environments: Use only the first so many rows of `test_costs`; 0 gives no test cost.
        policies: Use only the first so many columns of both.
        delta: The chance that the bound is wrong.
        out: A new folder to save the certificate in.

    Returns:
        What `jaxrl certify --json` prints.

    Examples:
        >>> import jaxrl_suite
        >>> costs = [[0.1, 0.6], [0.3, 0.8]] * 500
        >>> 0.2 < jaxrl_suite.certify_costs(costs)["bound"] < 0.3
        True
    """

    def block(given: Any, name: str, option: str, rows: int | None) -> Matrix:
        is_file = isinstance(given, str | os.PathLike)
        matrix = matrices.read_costs(given) if is_file else matrices.check_costs(given, name)
        source = str(given) if is_file else name
        rows = _leading(option, rows, matrix.shape[0], source, "rows")
        return matrix[:rows, : _leading("--policies", policies, matrix.shape[1], source, "columns")]

    check_delta(delta)
    folder = None if out is None else certificate_folder.check_free(out)
    if test_environments is not None and not check_count(_TESTS, test_environments, 0):
        test_costs = None
    elif test_environments is not None and test_costs is None:
        raise InputError(f"{_TESTS} counts rows of the test costs. Give --test-costs, or drop it.")
    matrix = block(costs, "costs", "--environments", environments)
    if test_costs is None:
        return issue(matrix, None, delta, folder, {}, {})
    test = block(test_costs, "test_costs", _TESTS, test_environments)
    if test.shape[1] != matrix.shape[1]:
        raise InputError(
            f"The costs and the test costs have different numbers of columns, {matrix.shape[1]} "
            f"and {test.shape[1]}. Give both a column for each of the same policies, in one order."
        )
    return issue(matrix, test, delta, folder, {}, {})


def _leading(option: str, wanted: int | None, size: int, source: str, noun: str) -> int:
    count = size if wanted is None else check_count(option, wanted, 1)
    if count > size:
        raise InputError(
            f"{option} {count:,} asks for more {noun} than the {size:,} of {source}. "
            f"Give at most {size}, or drop it to use them all."
        )
    return count


def issue(
    costs: Matrix,
    test_costs: Float[np.ndarray, "test_environments policies"] | None,
    delta: float,
    folder: Path | None,
    facts: Mapping[str, Any],
    weights: Mapping[str, np.ndarray],
) -> dict[str, Any]:
    """Certify checked costs, save that if there is a folder, and return it with `facts` added.

    `bound` is the KL inverse. `empirical_cost`, `test_cost`, `kl` and `beta` describe `posterior`.
    `mcallester` and `quadratic` are each at their own best posterior, and `uniform_bound` is the KL
    inverse of the prior.
    """
    (environments, policies), means = costs.shape, costs.mean(0)
    best = {name: gibbs_posterior(means, environments, delta, name) for name in FORMULAS}
    bounds = {name: bounds_of(means, p, environments, delta) for name, (p, _) in best.items()}
    (posterior, beta), headline = best["kl_inverse"], bounds["kl_inverse"]
    prior = np.full(policies, 1 / policies)
    result = {
        "bound": headline.kl_inverse,
        "mcallester": bounds["mcallester"].mcallester,
        "quadratic": bounds["quadratic"].quadratic,
        "empirical_cost": headline.empirical_cost,
        "test_cost": None if test_costs is None else float(test_costs.mean(0) @ posterior),
        "kl": headline.kl,
        "beta": beta,
        "posterior": posterior.tolist(),
        "uniform_bound": bounds_of(means, prior, environments, delta).kl_inverse,
        "environments": environments,
        "test_environments": 0 if test_costs is None else len(test_costs),
        "policies": policies,
        "delta": float(delta),
        **facts,
    }
    if folder is not None:
        arrays = {"costs": costs, "test_costs": test_costs, "posterior": posterior}
        certificate_folder.save(folder, result, arrays, weights)
    return result | {"certificate_dir": None if folder is None else str(folder)}
