"""The contents of run.json."""

import secrets
from typing import Any, Literal

import pydantic

from jaxrl_suite import formats


class Member(pydantic.BaseModel):
    """One seed at one setting, as of its newest checkpoint.

    Attributes:
        index: Its number in the sweep and in progress.csv.
        seed: The source of all its randomness; None if it was imported.
        swept: Its value of each swept key.
        status: `running` until a command ends in order, so also after a kill.
        steps: How far it has trained, in the trainer's unit.
        score: The trainer's headline number; None if it diverged or has none yet.
        params_sha256: A hash of its last weights and normalisers.
        parameter_count: How many numbers it trains.
        results: Further numbers that its trainer reports, such as `total_reward`.
    """

    index: int
    seed: int | None
    swept: dict[str, Any]
    status: Literal["running", "stopped", "finished", "diverged", "imported"] = "running"
    steps: int = 0
    score: float | None = None
    params_sha256: str | None = None
    parameter_count: int = 0
    results: dict[str, float | None] = {}


class Part(pydantic.BaseModel):
    """Members of one group that train and are saved together, in `checkpoints/<position>/`.

    Attributes:
        members: Their indices, in the order of the checkpoints' first axis.
        iteration: Steps of the trainer done at the newest checkpoint; None before the first.
        description: The trainer's `description`.
    """

    members: list[int]
    iteration: int | None = None
    description: dict[str, Any] = {}


class Launch(pydantic.BaseModel):
    """Where and how the run was last started."""

    command: list[str]
    host: str
    pid: int
    started: str
    devices: list[str]
    versions: dict[str, str]
    code_hash: str


class Code(pydantic.BaseModel):
    """A user's code that the config names, or an object that stood in it."""

    key: str
    reference: str
    sha256: str


class Record(Launch):
    """Everything about a run but its log and its checkpoints. config.yaml repeats `config`."""

    format_version: int = formats.RUN
    id: str = pydantic.Field(default_factory=lambda: secrets.token_hex(8))
    config: dict[str, Any]
    user_code: list[Code]
    data_sha256: list[str]
    unit: str
    score_name: str
    higher_is_better: bool
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    parts: list[Part]
    members: list[Member]
