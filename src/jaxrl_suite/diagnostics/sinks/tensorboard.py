"""Rows as TensorBoard's event files.

TensorBoard's `EventFileWriter` keeps a thread and a queue for each run, so this uses the
`RecordWriter` beneath it, and opens a file only to add to it.
"""

import json
import math
import os
import struct
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata, plugin_data_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxrl_suite.diagnostics.sinks.base import RowSink, RowSource
from jaxrl_suite.fields import flatten
from jaxrl_suite.io.files import replacing

_STEM = "events.out.tfevents"
_HEAD, _TAIL = struct.Struct("<Q4x"), 4
"""A record is its length and a checksum, the event, and another checksum."""
_PNG_SIZE = struct.Struct(">16xII")


class TensorBoardSink(RowSink):
    """Writes a run's `folder`: a file for the config, and one for each command's rows."""

    takes_images = True

    def __init__(self, folder: Path, source: RowSource) -> None:
        self._folder = folder
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._folder / f"{_STEM}.0.config", binary=True) as file:
            _write(file, _config_summaries(source), step=0)
        self._files = sorted(self._folder.glob(f"{_STEM}.*.rows"))
        # TensorBoard reads the files in the order of their names, whatever the clocks say.
        last = int(self._files[-1].suffixes[-2][1:]) if self._files else 0
        self._path = self._folder / f"{_STEM}.{max(int(time.time()), last + 1):010d}.rows"

    def rewind(self, step: float) -> float:
        return max((_cut_after(path, step) for path in self._files), default=-1)

    def write(self, step: int, row: Mapping[str, float]) -> None:
        summary = Summary()
        for name, value in row.items():
            if not math.isnan(value):
                summary.value.add(tag=name, simple_value=value)
        self._append(summary, step)

    def show(self, step: int, images: Mapping[str, bytes]) -> None:
        summary = Summary()
        for name, png in images.items():
            width, height = _PNG_SIZE.unpack_from(png)
            image = Summary.Image(width=width, height=height, encoded_image_string=png)
            summary.value.add(tag=name, image=image)
        self._append(summary, step)

    def _append(self, summary: Any, step: int) -> None:
        with self._path.open("ab") as file:
            _write(file, [summary], step)


def _write(file: IO[bytes], summaries: Iterable[Any], step: int) -> None:
    writer, now = RecordWriter(file), time.time()
    if not file.tell():
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for summary in summaries:
        writer.write(Event(wall_time=now, step=step, summary=summary).SerializeToString())


def _config_summaries(source: RowSource) -> list[Any]:
    """Give the config to the Text and the HParams dashboards."""
    start = plugin_data_pb2.SessionStartInfo(group_name=source.group)
    for key, value in flatten(source.config).items():
        if isinstance(value, bool):
            start.hparams[key].bool_value = value
        elif isinstance(value, int | float):
            start.hparams[key].number_value = value
        else:
            start.hparams[key].string_value = str(value)
    data = plugin_data_pb2.HParamsPluginData(session_start_info=start)
    hparams = Summary()
    hparams.value.add(
        tag=metadata.SESSION_START_INFO_TAG,
        metadata=metadata.create_summary_metadata(data),
        tensor=metadata.NULL_TENSOR,
    )
    # Indented, so that Markdown shows it as it is.
    text = textwrap.indent(json.dumps(source.config, indent=2), "    ")
    return [text_pb("config", text), hparams]


def _cut_after(path: Path, step: float) -> int:
    """Drop a file's events past `step`, and half a record. Return the last step kept, or -1."""
    data, end, last = path.read_bytes(), 0, -1
    while end + _HEAD.size <= len(data):
        stop = end + _HEAD.size + _HEAD.unpack_from(data, end)[0]
        try:
            event = Event.FromString(data[end + _HEAD.size : stop])
        except DecodeError:
            break
        if stop + _TAIL > len(data) or event.wall_time == 0 or event.step > step:
            break
        end, last = stop + _TAIL, event.step if event.HasField("summary") else last
    if end < len(data):
        os.truncate(path, end)
    return last
