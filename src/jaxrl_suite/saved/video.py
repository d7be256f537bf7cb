"""A video of one episode."""

import contextlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt8

from jaxrl_suite.envs.pictures import Picture
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.extras import need
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import check_outputs, write_output
from jaxrl_suite.saved.opened import OpenedRun

_FRAME_RATE = 30
_SHORTEST_SIDE = 320
_OUTPUTS = {
    ".mp4": ("-c:v", "libx264", "-pix_fmt", "yuv420p"),
    ".gif": ("-vf", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"),
}


def film(
    run: OpenedRun, member: int, which: str, seed: int, out: str | os.PathLike[str], overwrite: bool
) -> None:
    """Write the episode that an evaluation plays for `seed`, with a frame for each step."""
    path = expanded(out)
    if path.suffix not in _OUTPUTS:
        raise InputError(f"--video should be a .mp4 or .gif file, not {path}.")
    inputs = ["video", *run.identity(), member, which, seed]
    check_outputs([path], overwrite, inputs)
    ffmpeg = need("imageio_ffmpeg", "video", "--video")

    hyper, weights = jax.device_put(run.arguments_of(member, run.weights.of(member, which)))
    pictures = run.trainer_of(member).trainer.frames(hyper, weights, seed)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"video{path.suffix}")
        _encode(ffmpeg.get_ffmpeg_exe(), map(_enlarged, pictures), draft)
        write_output(path, draft.read_bytes(), overwrite, inputs)


def _encode(ffmpeg: str, frames: Iterator[Picture], path: Path) -> None:
    """imageio's own writer forks, which is unsafe beside JAX's threads, and hides failures."""
    first = next(frames)
    size = f"{first.shape[1]}x{first.shape[0]}"
    given = f"-loglevel error -f rawvideo -pix_fmt rgb24 -s {size} -r {_FRAME_RATE} -i -"
    command = [ffmpeg, *given.split(), *_OUTPUTS[path.suffix], str(path)]
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE) as process,
    ):
        assert process.stdin is not None
        for frame in itertools.chain([first], frames):
            process.stdin.write(frame.tobytes())
    if process.wait():
        raise RunError("ffmpeg could not write the video. Its message is above.")


def _enlarged(picture: Picture) -> UInt8[np.ndarray, "rows columns 3"]:
    """Repeat the pixels of a small picture, which a player would blur, and make its sides even."""
    scale = -(-_SHORTEST_SIDE // min(picture.shape[:2]))
    large = picture.repeat(scale, 0).repeat(scale, 1)
    return np.pad(large, [(0, side % 2) for side in large.shape[:2]] + [(0, 0)], "edge")
