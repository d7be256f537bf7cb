"""Our own format: Minari's fields, with the episodes end to end, in a .npz file."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Shaped

from jaxrl_suite.demos import checks
from jaxrl_suite.demos.demo_set import DemoSet
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.limits import FREE_BYTES, Refusal
from jaxrl_suite.io.outputs import open_output
from jaxrl_suite.io.packed import member_array, member_header
from jaxrl_suite.torch_io.reader import explaining, refuse_failed_download
from jaxrl_suite.trainer import Demonstration

_NEEDED = ("observations", "actions", "metadata")
_FLAGS = ("terminations", "truncations")
_MAX_EPISODES = 1_000_000
_MAX_METADATA = 2**22


def read_npz(path: Path) -> DemoSet:
    """Read a file of `write_npz`, or one that a user has written with `numpy.savez`."""
    label = str(path)
    with explaining(label):
        with path.open("rb") as file:
            refuse_failed_download(start := file.read(1024), "a .npz file")
            if not start.startswith(b"PK"):
                raise Refusal("is not a .npz file. Write it with numpy.savez.")
            with zipfile.ZipFile(file) as archive:
                metadata, arrays = _load(label, archive)
        return checks.checked_source(label, metadata, _episodes(label, arrays))


def write_npz(path: Path, source: DemoSet) -> None:
    """Write a source that stacks no frames. Equal sources give equal bytes."""
    episodes = source.episodes
    frames = [episode.frames for episode in episodes]
    if frames[0].dtype != np.uint8 and all(((own == 0) | (own == 1)).all() for own in frames):
        frames = [own.astype(bool) for own in frames]
    lasts = [np.arange(len(e.actions)) == len(e.actions) - 1 for e in episodes]
    fields = {
        "observations": frames,
        "actions": [episode.actions + source.first_action for episode in episodes],
        "rewards": [episode.rewards for episode in episodes],
        "terminations": [last & e.terminated for last, e in zip(lasts, episodes, strict=True)],
        "truncations": [last & (not e.terminated) for last, e in zip(lasts, episodes, strict=True)],
    }
    with open_output(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("metadata.npy", "w") as member:
            np.save(member, checks.metadata_text(source))
        for name, pieces in fields.items():
            _write_joined(archive, name, pieces)


def _write_joined(archive: zipfile.ZipFile, name: str, pieces: Sequence[np.ndarray]) -> None:
    """Write arrays as one, without a second copy of them all in memory."""
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    header = {"descr": pieces[0].dtype.str, "fortran_order": False, "shape": shape}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for piece in pieces:
            member.write(piece.tobytes())


def _load(label: str, archive: zipfile.ZipFile) -> tuple[checks.Metadata, dict[str, np.ndarray]]:
    """Every size is read from a header, and checked, before its array is inflated."""
    held = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if "metadata" not in held:
        raise Refusal(f"has no 'metadata'. Save it with metadata={checks.EXAMPLE}.")
    text = member_header(archive, "metadata")
    if text.dtype.kind not in "SU" or text.size != 1 or text.dtype.itemsize > _MAX_METADATA:
        raise Refusal(f"has metadata that is not one short text. Save it as {checks.EXAMPLE}.")
    written = member_array(archive, "metadata").item()
    try:
        values = parse_json(written)
    except ValueError as error:
        raise Refusal(f"has metadata that is not JSON ({error}). Use json.dumps.") from None
    metadata = checks.read_metadata(label, values)

    if lacking := [name for name in _NEEDED if name not in held]:
        raise Refusal(
            f"has no {lacking[0]!r}, only {', '.join(held[:10])}. Save the array under that name."
        )
    names = [name for name in ("observations", "actions", "rewards", *_FLAGS) if name in held]
    headers, total = {name: member_header(archive, name) for name in names}, 0
    for name, header in headers.items():
        if (dtype := header.dtype).kind not in "biuf":
            raise Refusal(
                f"holds {name!r} as {dtype}. Save it as one array of real numbers, with the "
                "episodes end to end."
            )
        is_kept = name in _FLAGS or (name == "observations" and dtype == np.uint8)
        total += header.size * max(dtype.itemsize, 1 if is_kept else 4)
    checks.check_size(label, total)
    rows = {name: (*header.shape, 1)[0] for name, header in headers.items()}
    if total > FREE_BYTES and not rows["actions"] < rows["observations"] <= 2 * rows["actions"]:
        raise Refusal(
            f"has {rows['actions']:,} actions and {rows['observations']:,} observations. Give an "
            "observation for each action, and each episode's final one."
        )
    return metadata, {name: np.atleast_1d(member_array(archive, name)) for name in names}


def _episodes(label: str, arrays: Mapping[str, np.ndarray]) -> Iterator[Demonstration]:
    """Cut the arrays wherever a flag is set, and at their end."""
    observations, actions = arrays["observations"], arrays["actions"]
    if not actions.size:
        return
    rewards, *flags = (_column(label, arrays, name) for name in ("rewards", *_FLAGS))
    terminated, truncated = (_flags(label, *pair) for pair in zip(_FLAGS, flags, strict=True))
    is_last = terminated | truncated
    is_last[-1] = True
    count = int(is_last.sum())
    if len(observations) != len(actions) + count:
        raise InputError(
            f"{label} has {len(actions)} actions in {count} episode(s), so it should have "
            f"{len(actions) + count} observations, not {len(observations)}. Keep each episode's "
            "final observation too, and mark its last step in terminations or truncations."
        )
    if count > _MAX_EPISODES:
        raise InputError(f"{label} has more than {_MAX_EPISODES:,} episodes. Split the file.")
    start = 0
    for number, stop in enumerate((np.flatnonzero(is_last) + 1).tolist()):
        seen = observations[start + number : stop + number + 1]
        yield Demonstration(seen, actions[start:stop], rewards[start:stop], terminated[stop - 1])
        start = stop


def _column(
    label: str, arrays: Mapping[str, np.ndarray], name: str
) -> Shaped[np.ndarray, " steps"]:
    steps = len(arrays["actions"])
    column = arrays.get(name, np.zeros(steps, bool))
    if column.shape not in ((steps,), (steps, 1)):
        raise InputError(
            f"{label}: {name!r} has shape {list(column.shape)}, but there are {steps} actions. "
            "Give one number for each, with the episodes end to end."
        )
    return column.ravel()


def _flags(
    label: str, name: str, column: Shaped[np.ndarray, " steps"]
) -> Bool[np.ndarray, " steps"]:
    if not ((column == 0) | (column == 1)).all():
        raise InputError(f"{label}: {name!r} should hold only true and false, or 1 and 0.")
    return column.astype(bool)
