"""A certificate's folder, and the certificate of bare cost matrices. This imports no JAX."""

import contextlib
import dataclasses
import io
import json
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxrl_suite import formats
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.outputs import check_outside_runs, check_writable, write_output
from jaxrl_suite.pac_bayes import certificate, matrices

RECORD = "certificate.json"
POLICIES = "policies.npz"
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

    folder = None if out is None else check_free(out)
    if test_environments is not None and not check_count(_TESTS, test_environments, 0):
        test_costs = None
    elif test_environments is not None and test_costs is None:
        raise InputError(f"{_TESTS} counts rows of the test costs. Give --test-costs, or drop it.")
    matrix = block(costs, "costs", "--environments", environments)
    test = (
        None if test_costs is None else block(test_costs, "test_costs", _TESTS, test_environments)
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


def check_count(option: str, value: Any, least: int) -> int:
    """Return an option's value as an int, or refuse one that is no whole number from `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 or value < least:
        raise InputError(f"{option} should be a whole number, {least} or more, not {value!r}.")
    return int(float(value))


def check_free(out: str | os.PathLike[str]) -> Path:
    """Refuse, before any work is done, a folder that is taken or cannot be written."""
    folder = expanded(out).absolute()
    check_outside_runs(folder)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists. Give --out a new or an empty folder.")
    try:
        check_writable(folder / RECORD)
    except InputError:
        raise InputError(f"Cannot write to {folder}. Give another --out.") from None
    return folder


def played_before(kept: Path, choice: str, first: int, environments: int) -> Path | None:
    """Find a certificate in `kept`, of another choice, that played some of these seeds."""
    for file in sorted(kept.glob(f"*/{RECORD}")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It is no certificate.
            record = parse_json(file.read_bytes(), any_length=True)
            start, count = (
                record["first_seed"],
                record["environments"] + record["test_environments"],
            )
            if -environments < first - start < count and record.get("choice_sha256") != choice:
                return file.parent
    return None


def issue(
    costs: Matrix,
    test_costs: Float[np.ndarray, "test_environments test_policies"] | None,
    delta: float,
    folder: Path | None,
    facts: Mapping[str, Any],
    policies: Mapping[str, np.ndarray],
) -> dict[str, Any]:
    """Compute a certificate, save it if there is a folder, and return it with `facts` added."""
    found = certificate.certificate_of(costs, test_costs, delta)
    result = dataclasses.asdict(found) | {"posterior": found.posterior.tolist(), **facts}
    if folder is not None:
        arrays = {"costs": costs, "test_costs": test_costs, "posterior": found.posterior}
        for name, array in arrays.items():
            if array is not None:
                np.save(data := io.BytesIO(), array)
                write_output(folder / f"{name}.npy", data.getvalue(), overwrite=False)
        if policies:
            np.savez_compressed(data := io.BytesIO(), allow_pickle=False, **policies)
            write_output(folder / POLICIES, data.getvalue(), overwrite=False)
        # Last, so that a folder with this file is complete.
        text = json.dumps({"format_version": formats.CERTIFICATE, **result}, indent=1)
        write_output(folder / RECORD, text.encode(), overwrite=False)
    return result | {"certificate_dir": None if folder is None else str(folder)}


@dataclasses.dataclass(frozen=True)
class SavedCertificate:
    """The policies of a run's certificate.

    Attributes:
        posterior: Each policy's probability.
        members: The member that each policy came from.
        configs: The config that each was played under.
    """

    folder: Path
    posterior: Float[np.ndarray, " policies"]
    members: list[int]
    configs: list[dict[str, Any]]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SavedCertificate":
        """Open a folder that `Run.certify` wrote."""
        folder = expanded(path)
        try:
            record = parse_json((folder / RECORD).read_bytes(), any_length=True)
            formats.refuse_newer(folder, record["format_version"], formats.CERTIFICATE)
            if "members" not in record:
                raise InputError(f"{folder} certifies a bare cost matrix: it holds no policies.")
            posterior = np.array(record["posterior"], np.float64).reshape(len(record["members"]))
            configs = [record["config"] | own for own in record["policy_configs"]]
            return cls(folder, posterior / posterior.sum(), record["members"], configs)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder} has no readable {RECORD}. Give the folder that `jaxrl certify` wrote."
            ) from error

    def weights(self, policy: int) -> dict[str, np.ndarray]:
        """Return one policy's weights, by name."""
        if policy not in range(len(self.members)):
            raise InputError(
                f"{self.folder} has no policy {policy!r}. Its policies are 0 to "
                f"{len(self.members) - 1}."
            )
        try:
            with np.load(self.folder / POLICIES) as saved:
                places = (name.partition("/") for name in saved)
                return {name: saved[f"{at}/{name}"] for at, _, name in places if at == str(policy)}
        except Exception as error:  # Damage surfaces from zipfile or NumPy as almost any error.
            raise InputError(
                f"{self.folder / POLICIES} is missing or damaged. Certify the run again."
            ) from error
