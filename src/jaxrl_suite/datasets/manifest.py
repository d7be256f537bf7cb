"""The result of a curation, as a file that names its dataset and notices a change to it."""

import json
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from jaxrl_suite import formats
from jaxrl_suite.datasets import index, reader
from jaxrl_suite.datasets.database import DamageError
from jaxrl_suite.datasets.layouts import Layout
from jaxrl_suite.datasets.scan import Scan, by_folder, file_states
from jaxrl_suite.datasets.split import AGAIN, Split
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import replacing
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.outputs import check_absent, check_writable

_REREAD_BYTES = 2**28
"""Files with new dates are compared in full up to this total, else by each run's last vector."""
_Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
_FolderState = Annotated[list[int], pydantic.Field(min_length=5, max_length=5)]


def write_manifest(
    path: Path, result: dict[str, Any], runs: Sequence[reader.RunEntry], scan: Scan
) -> None:
    """Write a curation's index, and then the manifest that names it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ids = result["train_runs"] + result["test_runs"]
    folders = {}
    for folder, members in by_folder(runs).items():
        data, record = scan.states[members[0]]
        crc = max(scan.facts[run].record_crc for run in members)
        folders[folder.name] = [data.size, data.modified, record.size, record.modified, crc]
    content = {
        "format_version": formats.MANIFEST,
        "dataset_from_here": os.path.relpath(result["dataset"], path.parent.resolve()),
        "index": index.write_index(path, scan, ids, result["metric"]),
        **result,
        "checkpoints": [scan.facts[run].checkpoints for run in ids],
        "folders": folders,
    }
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    with replacing(path) as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    index.remove_other_indexes(path, content["index"])


def check_replaceable(path: Path, dataset: Path, overwrite: bool) -> None:
    """Refuse, unless told to `overwrite`, to write over anything but `dataset`'s own manifest."""
    check_writable(path)
    check_absent(path, overwrite or _is_manifest_of(path, dataset))


def _is_manifest_of(path: Path, dataset: Path) -> bool:
    """Whether a file is a manifest of `dataset`, of one that has since moved, or too damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        text = file.read(2**28)
    if not re.match(rb'\s*\{.*"dataset_from_here"', text, re.DOTALL):
        return False
    try:
        content = parse_json(text, any_length=True)
        formats.refuse_newer(path, content.get("format_version"), formats.MANIFEST)
        places = [(path.parent / content[k]).resolve() for k in ("dataset_from_here", "dataset")]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        return text.startswith(b'{\n  "format_version"')
    return next((place for place in places if place.is_dir()), dataset) == dataset


class Manifest(pydantic.BaseModel, strict=True):
    """A curated dataset. `Manifest.load` makes one.

    Attributes:
        dataset: The folder in which the dataset was found.
        layout: The tensors of a vector.
        metric: The name of the metric in the index.
        higher_is_better: Its direction.
        std: The standard deviation of the train split's parameters.
        coefficient: What scales them to the target standard deviation.
        prior_kl_bpd: The diffusion prior's KL in bits a dimension, if that stage was run.
        min_parameter_val: The train split's least raw parameter.
        max_parameter_val: Its greatest.
        optimal_metric: Its best metric.
        train_runs: Ids, in run order.
        test_runs: Likewise.
        checkpoints: The count of each train run, and then of each test run.
        folders: The size and date of each one's data.mdb and runs.json, and the latter's CRC.
    """

    format_version: int
    dataset: Path = pydantic.Field(strict=False)
    dataset_from_here: str
    index: str
    settings: dict[str, Any]
    layout: Annotated[Layout, pydantic.PlainValidator(Layout.from_json)]
    metric: str
    higher_is_better: bool
    std: _Positive
    coefficient: _Positive
    prior_kl_bpd: float | None
    min_parameter_val: float
    max_parameter_val: float
    optimal_metric: float | None
    train_runs: list[str]
    test_runs: list[str]
    unfinished_runs: list[str]
    checkpoints: list[int]
    folders: dict[str, _FolderState]
    _splits: dict[str, Split]

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], dataset: str | os.PathLike[str] | None = None
    ) -> Self:
        """Open a manifest, and refuse it unless its dataset is as it was when curated.

        Without `dataset`, that is looked for relative to the manifest, then at its former path.
        """
        manifest = cls._parse(Path(path))
        path = Path(path).resolve()
        if dataset is not None:
            return manifest._open(path, Path(dataset))
        near = Path(os.path.normpath(path.parent / manifest.dataset_from_here))
        errors = []
        for place in filter(os.path.isdir, dict.fromkeys([near, manifest.dataset])):
            try:
                return manifest._open(path, place)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        raise InputError(
            f"The dataset of {path} is no longer at {manifest.dataset}. "
            "Give its new folder as `dataset`, or curate it again."
        )

    def split(self, name: str) -> Split:
        """Return the `train` or the `test` runs."""
        return self._splits[name]

    @classmethod
    def _parse(cls, path: Path) -> Self:
        remedy = "Give the file that `jaxrl dataset curate` wrote."
        try:
            content = parse_json(path.read_bytes(), any_length=True)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}. {remedy}") from error
        if not isinstance(content, dict) or "format_version" not in content:
            raise InputError(f"{path} is not a dataset's manifest. {remedy}")
        formats.refuse_newer(path, content["format_version"], formats.MANIFEST)
        try:
            return cls.model_validate(content)
        except pydantic.ValidationError as error:
            name = error.errors()[0]["loc"][0]
            raise InputError(f"The manifest {path} has no valid {name!r}. {AGAIN}") from None

    def _open(self, path: Path, dataset: Path) -> Self:
        """Find the splits in `dataset`, if that is as it was when curated."""
        ids = self.train_runs + self.test_runs
        beside = path.parent / Path(self.index).name
        entries = index.load_index(beside, ids, self.checkpoints, self.metric)
        runs = {run.id: run for run in reader.list_runs(dataset)}
        try:
            self._compare_runs(runs)
            touched = _compare_files(self.folders, dataset)
        except DamageError as difference:
            raise InputError(
                f"The manifest {path} does not match the dataset {dataset}: {difference}. {AGAIN}"
            ) from None

        members, counts = [runs[run] for run in ids], np.array(self.checkpoints, np.int64)
        cut, size = len(self.train_runs), self.layout.size
        edge = counts[:cut].sum()
        self._splits = {
            "train": Split(members[:cut], counts[:cut], entries[:edge], size),
            "test": Split(members[cut:], counts[cut:], entries[edge:], size),
        }
        try:
            self._compare_values(touched)
        except InputError as error:
            raise InputError(f"The manifest {path} does not match its dataset. {error}") from None
        self.dataset = dataset.absolute()
        return self

    def _compare_runs(self, runs: dict[str, reader.RunEntry]) -> None:
        names = {run.folder.name for run in runs.values()}
        if gone := sorted(self.folders.keys() - names):
            raise DamageError(f"the folder {_some(gone)} is missing")
        if new := sorted(names - self.folders.keys()):
            raise DamageError(f"the folder {_some(new)} is new")
        if gone := [run for run in self.train_runs + self.test_runs if run not in runs]:
            raise DamageError(f"run {_some(gone)} is missing")
        if self.settings.get("drop_unfinished"):
            unfinished = {run.id for run in runs.values() if not run.is_done}
            if changed := sorted(unfinished ^ set(self.unfinished_runs)):
                raise DamageError(f"run {_some(changed)} has gained or lost its DONE.txt")

    def _compare_values(self, touched: dict[str, int]) -> None:
        """Tell a copy from an edit. What is not compared here is compared when it is read."""
        is_small = sum(touched.values()) <= _REREAD_BYTES
        for split in self._splits.values():
            for position, run in enumerate(split.runs):
                if run.folder.name in touched:
                    split.read(position, np.arange(split.counts[position]) if is_small else [-1])


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")


def _compare_files(folders: dict[str, list[int]], dataset: Path) -> dict[str, int]:
    """Compare sizes, dates and runs.json. Return the size of each data.mdb with a new date."""
    touched = {}
    for name, (data_size, data_date, record_size, record_date, crc) in folders.items():
        data, record = file_states(f"{dataset}/{name}")
        for file, now, then in zip(
            reader.FILES, (data.size, record.size), (data_size, record_size), strict=True
        ):
            if now != then:
                change = "is missing" if now < 0 else f"has changed from {then} to {now} bytes"
                raise DamageError(f"{name}/{file} {'is new' if then == -1 else change}")
        if crc and record.modified != record_date:
            try:
                text = reader.read_bytes(dataset / name / "runs.json")
            except OSError as error:
                raise DamageError(f"in {name}, {reader.describe(error)}") from error
            if zlib.crc32(text) != crc:
                raise DamageError(f"{name}/runs.json has changed")
        if data.modified != data_date:
            touched[name] = data.size
    return touched
