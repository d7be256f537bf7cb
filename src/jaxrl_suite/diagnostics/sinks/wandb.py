"""Rows as a run of Weights & Biases.

W&B cannot take a row back. So a file beside its own keeps the run's id and the last step sent, and
a resumed run sends only later steps.
"""

import hashlib
import io
import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb
from PIL import Image

from jaxrl_suite.diagnostics.sinks.base import RowSink, RowSource

_SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    # W&B would record the calling script's arguments, and its source if the account says so.
    "x_disable_meta": True,
    "save_code": False,
    "disable_job_creation": True,
    # Every member of a sweep would watch the same machine, and list the same packages.
    "x_disable_stats": True,
    "x_save_requirements": False,
    # A server that is out of reach must not hold up the rest of a sweep for ever.
    "finish_timeout": 120,
    "finish_timeout_raises": True,
}


class WandbSink(RowSink):
    """Starts its run, under `folder/wandb/`, once it is opened or has something to send."""

    takes_images = True

    def __init__(
        self, folder: Path, source: RowSource, project: str | None, entity: str | None
    ) -> None:
        self._folder, self._source = folder, source
        self._project = project or os.environ.get("WANDB_PROJECT") or "jaxrl-suite"
        self._entity = entity or os.environ.get("WANDB_ENTITY")
        place = hashlib.sha256(f"{self._entity}/{self._project}".encode()).hexdigest()[:8]
        self._note = folder / "wandb" / "sent" / f"{source.name}-{place}"
        saved = self._note.read_text().split() if self._note.exists() else []
        self._id, self._sent = (saved[0], int(saved[1])) if saved else (secrets.token_hex(8), -1)
        self._run: Any = None

    def rewind(self, step: float) -> float:
        if step < 0:
            self._id, self._sent = secrets.token_hex(8), -1
        return self._sent

    def open(self) -> None:
        self._started()

    def write(self, step: int, row: Mapping[str, float]) -> None:
        numbers = {name: value for name, value in row.items() if not math.isnan(value)}
        self._started().log(numbers, step=step, commit=True)
        self._keep(step)

    def show(self, step: int, images: Mapping[str, bytes]) -> None:
        """Keep the latest in the summary: a step of the history is closed once its row is sent."""
        self.summarize({k: wandb.Image(Image.open(io.BytesIO(png))) for k, png in images.items()})

    def summarize(self, summary: Mapping[str, Any]) -> None:
        self._started().summary.update(dict(summary))

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.finish()

    def _started(self) -> Any:
        if self._run is None:
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.touch()
            self._keep(self._sent)
            self._run = wandb.init(
                project=self._project,
                entity=self._entity,
                dir=self._folder,
                id=self._id,
                name=self._source.name,
                group=self._source.group,
                config=dict(self._source.config),
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**_SETTINGS),
            )
        return self._run

    def _keep(self, step: int) -> None:
        """Note the step in place, which a full disk allows too."""
        if not (self._run and self._run.disabled):
            with self._note.open("r+") as file:
                file.write(f"{self._id} {step:20d}\n")
