"""Reading back what TensorBoard and W&B wrote, and keeping W&B on this machine."""

import json
import struct
from pathlib import Path

import pytest


@pytest.fixture(scope="module", autouse=True)
def offline_wandb(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("wandb"))
    values = {"MODE": "offline", "ERROR_REPORTING": "false"}
    values |= dict.fromkeys(("CONFIG_DIR", "CACHE_DIR", "DATA_DIR", "DIR"), home)
    with pytest.MonkeyPatch.context() as patch:
        for key, value in values.items():
            patch.setenv(f"WANDB_{key}", value)
        for key in ("PROJECT", "ENTITY", "API_KEY"):
            patch.delenv(f"WANDB_{key}", raising=False)
        import wandb

        yield
        wandb.teardown()


def tensorboard_events(folder):
    """A run as TensorBoard's own reader sees it, with nothing purged or sampled."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    sizes = {"scalars": 0, "tensors": 0}
    return EventAccumulator(str(folder), sizes, purge_orphaned_data=False).Reload()


def wandb_runs(folder):
    """Each offline run by its id, with the folders of all its commands joined."""
    runs = {}
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"), key=_started):
        for record in _records(path):
            if record.HasField("run"):
                new = {"history": [], "summary": {}, "commands": 0}
                run = runs.setdefault(record.run.run_id, new)
                run |= {key: getattr(record.run, key) for key in ("project", "run_group")}
                run |= {"name": record.run.display_name, "config": _items(record.run.config.update)}
            elif record.HasField("history"):
                run["history"].append(_items(record.history.item))
            elif record.HasField("summary"):
                run["summary"] |= _items(record.summary.update)
            elif record.HasField("exit"):
                run["commands"] += 1
    return runs


def _started(path):
    return path.stat().st_mtime_ns


def _items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(path):
    """The file is a LevelDB log: blocks of 32 KB, with records in one or more pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
