"""Small checkpoint datasets, written straight from the format with LMDB itself."""

import json
from pathlib import Path

import lmdb
import numpy as np

CARTPOLE = (1, 128, 32, 1024, 32, 32, 1)


def key_of(run, index):
    return f"{run}/it{index:05d}.pt"


def vectors_of(run, count=4, sizes=CARTPOLE):
    """The checkpoints that a run gets by default. They depend on its id alone."""
    return np.random.default_rng(int(run)).normal(0.01, 0.25, (count, sum(sizes))).astype("<f4")


def write_folder(root, name, vectors=None, *, count=4, sizes=CARTPOLE, **options):
    """Write a plain or fused folder.

    `vectors` maps ids to [K, D]. Options: `metrics` (names), `done`, `lib_version`, and `values`,
    which maps keys to the bytes to store in their place, or to None to leave them out.
    """
    folder, ids = Path(root) / name, name.split("_")
    folder.mkdir(parents=True)
    records, values = {}, {}
    for run in ids:
        saved = np.asarray((vectors or {}).get(run, vectors_of(run, count, sizes)), "<f4")
        names = options.get("metrics", ["train_ret"])
        checkpoints = {
            key_of(run, index): {
                metric: int(run) + index / 8 + 100 * at for at, metric in enumerate(names)
            }
            for index in range(len(saved))
        }
        metadata = {
            "min_parameter_val": float(saved.min()),
            "max_parameter_val": float(saved.max()),
        }
        if "train_ret" in names:
            returns = [metrics["train_ret"] for metrics in checkpoints.values()]
            metadata |= {"train_ret": returns, "optimal_train_ret": max(returns)}
        records[run] = {"checkpoints": checkpoints, "metadata": metadata}
        for (key, metrics), vector in zip(checkpoints.items(), saved, strict=True):
            values[key] = vector.tobytes()
            values[f"{key}_arch"] = np.array(sizes, "<f4").tobytes()
            if "train_ret" in names:
                values[f"{key}_train_ret"] = np.float32(metrics["train_ret"]).tobytes()

    version = options.get("lib_version", 0)
    store = lmdb.open(str(folder), map_size=2**32, lock=False, sync=False, lib_version=version)
    with store, store.begin(write=True) as transaction:
        for key, value in (values | options.get("values", {})).items():
            if value is not None:
                transaction.put(key.encode(), value)
    whole = records if len(ids) > 1 else records[name]
    (folder / "runs.json").write_text(json.dumps(whole, indent=2, sort_keys=True))
    if options.get("done", True):
        (folder / "DONE.txt").touch()
    return folder


def write_dataset(root, names=6, **options):
    """Write the named folders, or that many plain ones."""
    for name in [f"{run:06d}" for run in range(names)] if isinstance(names, int) else names:
        write_folder(root, name, **options)
    return Path(root)


def edit_record(folder, change):
    """Apply `change` to a folder's parsed runs.json, in place."""
    record = json.loads((folder / "runs.json").read_text())
    change(record)
    (folder / "runs.json").write_text(json.dumps(record, indent=2))


def scan_here(monkeypatch):
    """Scan in this process, which saves starting a worker. Return the folders' names as read."""
    from jaxrl_suite.datasets import measure
    from jaxrl_suite.io import workers

    read = []

    def run_tasks(function, tasks, count):
        for position, task in enumerate(tasks):
            read.append(Path(task.args[0]).name)
            yield position, measure.measure_folder(*task.args)

    monkeypatch.setattr(workers, "run_tasks", run_tasks)
    return read


def read_checkpoint(directory, run, index_or_key):
    from jaxrl_suite.datasets import reader

    return reader.checkpoint_of(
        reader.find_run(reader.list_runs(directory), str(run)), index_or_key
    )
