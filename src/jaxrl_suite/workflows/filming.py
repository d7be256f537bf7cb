"""A video of one episode."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import jax
import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.files import check_writable, write_output
from jaxrl_suite.workflows.opened import OpenedRun

_FRAME_RATE = 30
_SHORTEST_SIDE = 320
_CODECS = {".mp4": {}, ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "quality": None}}


def _checked(out: str | os.PathLike[str]) -> Path:
    """Refuse, before anything is played, a video that could not be written."""
    path = Path(out).expanduser()
    if path.suffix not in _CODECS:
        raise InputError(f"--video should be a .mp4 or .gif file, not {path}.")
    if path.exists():
        raise InputError(f"{path} exists. Give --video another path.")
    check_writable(path)
    try:
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise InputError("--video needs an extra: pip install '.[video]'") from None
    return path


def film(run: OpenedRun, member: int, which: str, seed: int, out: str | os.PathLike[str]) -> None:
    """Write the episode that an evaluation plays for `seed`, with a frame for each step."""
    path = _checked(out)
    import imageio_ffmpeg

    weights = run.tree_of(member, run.weights.of(member, which))
    hyper, weights = jax.tree.map(jax.numpy.asarray, (run.point_of(member).hyper, weights))
    pictures = run.trainer_of(member).trainer.frames(hyper, weights, seed)
    with contextlib.closing(_enlarged(pictures)) as frames, tempfile.TemporaryDirectory() as folder:
        first, draft = next(frames), Path(folder, path.name)
        writer = imageio_ffmpeg.write_frames(
            draft,
            first.shape[1::-1],
            fps=_FRAME_RATE,
            macro_block_size=2,
            ffmpeg_log_level="error",
            **_CODECS[path.suffix],
        )
        with contextlib.closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame)
        write_output(path, draft.read_bytes(), overwrite=False)


def _enlarged(pictures: Iterator[np.ndarray]) -> Generator[np.ndarray, None, None]:
    """Repeat the pixels of small pictures, which a player would blur, and make both sides even."""
    for picture in pictures:
        scale = -(-_SHORTEST_SIDE // min(picture.shape[:2]))
        large = picture.repeat(scale, 0).repeat(scale, 1)
        yield np.pad(large, [(0, side % 2) for side in large.shape[:2]] + [(0, 0)], "edge")
