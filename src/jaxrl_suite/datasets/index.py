"""The manifest's index: each checkpoint's place in its file, its checksum and its metric.

The file's name holds a checksum of its content and of the runs that it describes. So a new index
never replaces the one that the manifest on disk still names.
"""

import json
import re
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Shaped
from numpy.lib import format as npy

from jaxrl_suite.datasets.scan import Scan
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import replacing


def _first_crc(ids: list[str], counts: list[int], metric: str) -> int:
    return zlib.crc32(json.dumps([ids, counts, metric]).encode())


def write_index(manifest: Path, scan: Scan, ids: list[str], metric: str) -> str:
    """Write the index of some runs beside a manifest, run by run. Return the file's name."""
    counts = [scan.facts[run].checkpoints for run in ids]
    largest = max(scan.states[run][0].size for run in ids)
    offset = "<u4" if largest <= 2**32 else "<u8"
    dtype = np.dtype([("metric", "<f8"), ("offset", offset), ("checksum", "<u4")])
    header = {"descr": dtype.descr, "fortran_order": False, "shape": (sum(counts),)}
    crc = _first_crc(ids, counts, metric)
    unnamed = manifest.with_name(f".{manifest.name}.index.new")
    with replacing(unnamed, binary=True) as file:
        npy.write_array_header_1_0(file, header)
        for run in ids:
            rows = scan.rows(run)
            entries = np.empty(len(rows), dtype)
            entries["metric"] = scan.metric(run, metric)
            entries["offset"], entries["checksum"] = rows["offset"], rows["checksum"]
            file.write(data := entries.tobytes())
            crc = zlib.crc32(data, crc)
    name = f"{manifest.name}.index-{crc:08x}.npy"
    unnamed.replace(manifest.with_name(name))
    return name


def remove_other_indexes(manifest: Path, kept: str) -> None:
    """Delete the indexes of the manifests that this one has replaced."""
    pattern = re.compile(re.escape(manifest.name) + r"\.index-[0-9a-f]{8}\.npy")
    for path in manifest.parent.iterdir():
        if path.name != kept and pattern.fullmatch(path.name):
            path.unlink(missing_ok=True)


def load_index(
    path: Path, ids: list[str], counts: list[int], metric: str
) -> Shaped[np.ndarray, " checkpoints"]:
    """Map an index into memory, if it is whole and describes these runs."""
    try:
        index = np.asarray(npy.open_memmap(path, "r"))
        crc = zlib.crc32(index.view(np.uint8).data, _first_crc(ids, counts, metric))
    except OSError as error:
        raise InputError(
            f"Cannot read the manifest's index {path}: {error.strerror}. "
            "Keep it beside the manifest, or curate the dataset again."
        ) from error
    except Exception as error:  # NumPy parses the header as Python source.
        raise InputError(f"The index {path} is damaged. Curate the dataset again.") from error
    if index.dtype.names != ("metric", "offset", "checksum") or path.stem[-8:] != f"{crc:08x}":
        raise InputError(
            f"The index {path} does not match the manifest's runs and metric: one of the two is "
            "damaged or was edited. Curate the dataset again."
        )
    return index
