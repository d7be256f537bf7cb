"""Torch baselines for checkpoint datasets. Runs in the environment that has torch.

Usage: peer_torch_datasets.py scan|pairs WORK_JSON. Prints one JSON object.

Both work as G.pt's code does: every run's index is parsed and its database kept open, and each
checkpoint is fetched alone and made a tensor. `scan` checks them all in one process. `pairs` is a
`DataLoader` whose items are normalised, split into layers, permuted and joined again.
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

import lmdb
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

SIZES = [1, 128, 32, 1024, 32, 32, 1]


class Runs(Dataset):
    """The runs of a cartpole dataset. An item is an augmented pair from one of them."""

    def __init__(self, root, coefficient=1.0):
        folders = sorted(path for path in Path(root).iterdir() if not path.name.startswith("."))
        records = [json.loads((folder / "runs.json").read_text()) for folder in folders]
        self.keys = [list(record["checkpoints"]) for record in records]
        self.metrics = [record["checkpoints"] for record in records]
        self.stores = [lmdb.open(str(folder), readonly=True, lock=False) for folder in folders]
        self.coefficient = coefficient

    def __len__(self):
        return len(self.keys)

    def checkpoint(self, run, key):
        with self.stores[run].begin(buffers=True) as transaction:
            return torch.from_numpy(np.frombuffer(transaction.get(key.encode()), "<f4").copy())

    def __getitem__(self, run):
        count = len(self.keys[run])
        gap = torch.randint(1, count, ()).item()
        start = torch.randint(count - gap, ()).item()
        keys = self.keys[run][start], self.keys[run][start + gap]
        first, second = torch.randperm(32), torch.randperm(32)
        vectors = []
        for key in keys:
            log_std, w0, b0, w1, b1, w2, b2 = self.checkpoint(run, key).split(SIZES)
            w0, w1 = w0.view(32, 4)[first], w1.view(32, 32)[second][:, first]
            layers = log_std, w0.view(-1), b0[first], w1.reshape(-1), b1[second], w2[second], b2
            vectors.append(torch.cat(layers) * self.coefficient)
        return *vectors, *(self.metrics[run][key]["train_ret"] for key in keys)


def scan(work):
    runs, bad = Runs(work["dataset"]), set()
    for run, keys in enumerate(runs.keys):
        for key in keys:
            vector = runs.checkpoint(run, key)
            if not torch.isfinite(vector).all() or vector.abs().max() > 10:
                bad.add(run)
    return {"bad_runs": len(bad)}


def pairs(work):
    """Time a batch, as the mean from asking for the first until the last arrives."""
    runs, workers = Runs(work["dataset"], work["coefficient"]), work["workers"]
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    sampler = RandomSampler(runs, num_samples=work["batches"] * work["batch_size"])
    loader = DataLoader(
        runs,
        work["batch_size"],
        sampler=sampler,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    started = time.perf_counter()
    arrivals = [time.perf_counter() for _ in loader]
    return {"seconds": (arrivals[-1] - started) / len(arrivals), "workers": workers}


if __name__ == "__main__":
    started = time.perf_counter()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**20), most))
    result = {"scan": scan, "pairs": pairs}[sys.argv[1]](json.loads(sys.argv[2]))
    print(json.dumps({"seconds": time.perf_counter() - started, **result}))
