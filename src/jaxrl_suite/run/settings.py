"""The fields that belong to the runner, whatever the trainer."""

import re

import pydantic

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import Section, setting, static

_DEVICE = r"auto|cpu|(cuda|tpu)(:\d+)?"

FORGOTTEN = (
    "allow_code_change",
    "max_seconds",
    "quiet",
    "profile",
    "device",
    "ignore_devices",
    "cpu_cores",
    "max_memory",
)
"""Settings of one command on one machine. Restoring from a run's folder does not repeat them."""


class Settings(Section):
    """Which seeds to run, and how to place, log, save and stop them."""

    seeds: int = static(1, "Number of seeds to train for each setting.", ge=1)
    seed: int = static(0, "The first seed.", ge=0)
    draws: int | None = static(
        None,
        "Number of settings to try in a sweep with random keys. Each setting draws a new value "
        "for every random key.",
        ge=1,
    )
    draw_seed: int = static(0, "The seed from which a sweep's random keys are drawn.", ge=0)
    zip_sweep: bool = static(
        False,
        "Pair the swept lists by position, in place of a grid: the first values make one setting, "
        "the second values another, and so on.",
    )
    name: str | None = setting(
        None, "Start of the name of the run's folder under runs/, if you give no --out."
    )

    log_interval: int | None = setting(
        None, "Steps between log rows; none takes the trainer's default.", ge=1
    )
    log_to: tuple[str, ...] = setting(
        (), "Where to send copies of the log's rows: any of console, tensorboard and wandb."
    )
    log_members: int = setting(
        64,
        "Maximum number of members to send to log_to. Each setting's first seed is chosen first.",
        ge=1,
    )
    log_columns: tuple[str, ...] = setting(
        (), "Patterns, such as *Average, for the columns to send to log_to; none sends all."
    )
    wandb_project: str | None = setting(
        None, "W&B's project; none takes WANDB_PROJECT, or jaxrl-suite."
    )
    wandb_entity: str | None = setting(None, "W&B's user or team; none takes your default.")
    compress_log: bool = setting(
        False, "Replace progress.csv with progress.csv.gz once every member has finished."
    )
    quiet: bool = setting(False, "Show only warnings and errors.")
    profile: bool = setting(False, "Trace one iteration into the run's profile/ folder.")
    checkpoint_seconds: float = setting(60.0, "Seconds between checkpoints; 0 for never.", ge=0)
    checkpoint_every: int = setting(
        0, "Steps between checkpoints, in addition to checkpoint_seconds; 0 for never.", ge=0
    )
    keep_checkpoints: int = setting(
        2, "How many of its newest checkpoints each part keeps; 0 keeps all.", ge=0
    )
    max_seconds: float | None = setting(
        None, "Save and stop after training this long in one command.", gt=0
    )
    allow_code_change: bool = setting(
        False, "Restore or evaluate although your code, or a file that it is given, has changed."
    )
    dataset: str | None = setting(
        None, "A folder in which to write PPO's policies as a checkpoint dataset."
    )
    dataset_checkpoints: int = setting(
        200, "Checkpoints of each member in the dataset, including the first and the last.", ge=2
    )
    dataset_episodes: int = setting(
        10,
        "Episodes to play with each checkpoint of the dataset, for its eval_ret; 0 for none.",
        ge=0,
        le=10_000,
        formerly=0,
    )

    device: str = setting("auto", "auto, cpu, cuda, cuda:N, tpu or tpu:N.")
    ignore_devices: tuple[str, ...] = setting((), "Devices not to use, such as cuda:0.")
    cpu_cores: int | None = setting(None, "Maximum number of CPU cores to use as devices.", ge=1)
    devices_per_member: int = setting(
        1,
        "Maximum number of devices that share one member's environments, batch or population.",
        ge=1,
    )
    deterministic: bool = setting(True, "Ask a GPU for kernels that repeat bit for bit.")
    compilation_cache: bool = setting(True, "Keep compiled programs on disk for the next run.")
    part_size: int | None = setting(
        None,
        "Maximum number of members that train at once. It is fixed when the run starts; none "
        "chooses it from the memory.",
        ge=1,
    )
    max_memory: float | None = setting(
        None,
        "Memory in GB that a part should fit in: on each accelerator or, on CPU, in the process.",
        gt=0,
    )
    chunk_length: int = setting(
        128,
        "Maximum number of iterations before the runner checks the clock, signals and logs.",
        ge=1,
        le=10_000,
    )

    @pydantic.field_validator("log_to", "log_columns", mode="before")
    @classmethod
    def _none_is_empty(cls, value: object) -> object:
        return () if value is None else value

    @pydantic.field_validator("device", "ignore_devices")
    @classmethod
    def _known_device(cls, value: str | tuple[str, ...]) -> str | tuple[str, ...]:
        for name in (value,) if isinstance(value, str) else value:
            if not re.fullmatch(_DEVICE, name):
                raise ValueError("a device is cpu, cuda, cuda:N, tpu or tpu:N")
        return value

    @pydantic.field_validator("name")
    @classmethod
    def _stays_under_runs(cls, name: str | None) -> str | None:
        if name is not None and {"", ".", ".."} & set(name.split("/")):
            raise ValueError("it should be RUN or EXPERIMENT/RUN; use --out for a path")
        return name

    @pydantic.model_validator(mode="after")
    def _seeds_fit(self) -> "Settings":
        if self.seed + self.seeds > 2**32:
            raise InputError(
                f"Seeds must stay below 2**32, but the last is {self.seed + self.seeds - 1}."
            )
        return self
