"""The contract between a trainer and the runner.

A trainer is a few pure functions that describe one run. The runner adds seeds, sweeps, devices,
logs, checkpoints and resuming. docs/architecture.md explains it, and examples/trainer.py is a
complete trainer.
"""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped, UInt32

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import REQUIRED, Section, hyper, kind_of, setting, static

__all__ = [
    "Count",
    "Demonstration",
    "Demonstrations",
    "Latest",
    "Rate",
    "Score",
    "Total",
    "Trainer",
    "TrainerConfig",
    "Window",
    "hyper",
    "setting",
    "static",
]

CPU_BLOCK = 8

Hyper = Mapping[str, Array]
"""One member's value of every hyper field, by dotted key. Fields set to None are absent."""


class Latest(NamedTuple):
    """A metric logged as it stands at a row's last step."""

    value: Shaped[ArrayLike, ""]


class Window(NamedTuple):
    """A metric logged as five statistics of its last `filled` values at a row's last step."""

    values: Shaped[Array, " size"]
    filled: Int[Array, ""]


class Count(NamedTuple):
    """A metric logged as its sum since the previous row."""

    value: Shaped[ArrayLike, ""]


class Total(NamedTuple):
    """A metric logged as its sum since the start. The host adds it up, in 64 bits."""

    value: Shaped[ArrayLike, ""]


class Rate(NamedTuple):
    """A metric logged as its sum since the previous row, for each second of that time."""

    value: Shaped[ArrayLike, ""]


Metrics = Mapping[str, ArrayLike | Latest | Window | Count | Total | Rate]
"""What a step reports. A bare array is logged as five statistics of all its elements since the
previous row: `loss` gives `lossAverage`, `lossStd`, `lossMedian`, `lossMin` and `lossMax`."""


class Score(NamedTuple):
    """A trainer's headline number: a column of the log, read at a member's last row."""

    column: str
    higher_is_better: bool


class SavedMember(NamedTuple):
    """A member of another run: its config by dotted key, its weights by leaf, their description."""

    values: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    description: Mapping[str, Any]


class Demonstration(NamedTuple):
    """An episode, with its final observation. Unless it `terminated`, a time limit cut it off."""

    observations: Shaped[np.ndarray, "steps+1 *obs"]
    actions: Shaped[np.ndarray, "steps *action"]
    rewards: Float[np.ndarray, " steps"]
    terminated: bool


class Demonstrations(NamedTuple):
    """What `jaxrl record` writes.

    Attributes:
        task: The task's name.
        episodes: One for each seed. They may be played as they are asked for.
        num_actions: How many actions there are to choose from, or None if they are continuous.
        bounds: The lowest and the highest value of each continuous action, flattened, if known.
        env: The `env`, `env_kwargs` and `env_params` played in, where the config has none.
    """

    task: str
    episodes: Iterable[Demonstration]
    num_actions: int | None = None
    bounds: tuple[list[float], list[float]] | None = None
    env: Mapping[str, Any] | None = None


class TrainerConfig(Section):
    """The fields that every trainer has."""

    total_steps: int = static(REQUIRED, "Length of each member's run, in the trainer's unit.", ge=1)
    init_from: str | None = static(
        None, "RUN[:MEMBER] whose weights and normalisers to start from, with a new optimiser."
    )
    precision: Literal["low", "medium", "high", "bfloat16"] = static(
        "medium",
        "Where an accelerator may round float32 products (TF32): low, in matrix products and "
        "convolutions; medium, in convolutions; high, nowhere. With bfloat16, the built-in "
        "networks' hidden layers multiply in bfloat16, on any device.",
    )

    def hypers(self) -> dict[str, np.ndarray]:
        """Return the values that reach the trainer as `hyper`."""
        values = self.flat()
        hypers = {}
        for key, field in self.declared().items():
            if kind_of(field) == "hyper" and values.get(key) is not None:
                hypers[key] = as_hyper(key, values[key])
                bounds = [getattr(m, side, None) for m in field.metadata for side in ("gt", "lt")]
                if bounds and hypers[key].tolist() in bounds:
                    raise InputError(
                        f"Bad value {key}={values[key]}: in 32 bits it is {hypers[key]}, which is "
                        "out of range."
                    )
        return hypers

    def pinned_hypers(self) -> set[str]:
        """Name the hyper fields that this config also reads when it is built or checked.

        A sweep over one of them gives each value a group, as a static field does.
        """
        return set()

    def saved_run_fields(self) -> dict[str, str]:
        """Return the `saved_run` fields that are set."""
        values = self.flat()
        keys = (key for key, field in self.declared().items() if kind_of(field) == "saved_run")
        return {key: values[key] for key in keys if values[key] is not None}


_BFLOAT16 = jax.make_user_context(default_value=False)
"""Part of the key of JAX's caches, so a trace is never reused under another precision."""


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Apply a config's `precision` to what is traced inside. Convolutions choose their own."""
    with (
        jax.default_matmul_precision("default" if precision == "low" else "highest"),
        _BFLOAT16(precision == "bfloat16"),
    ):
        yield


def is_bfloat16() -> bool:
    """Whether hidden layers that are traced now should multiply in bfloat16.

    Do not ask inside a `custom_vjp` or `custom_jvp` rule, which may be traced later.
    """
    return bool(_BFLOAT16.value)


def default_device() -> Any:
    """Return the device that new arrays go to. Unlike `jax.devices`, it obeys `default_device`."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def as_hyper(key: str, value: Any) -> np.ndarray:
    """Convert a config value to the 32-bit array that a trainer sees."""
    array = np.asarray(value)
    if array.dtype == bool:
        return array
    is_float = array.dtype.kind == "f"
    if np.any(np.abs(array) > (np.finfo(np.float32).max if is_float else np.iinfo(np.int32).max)):
        raise InputError(f"Bad value {key}={value}: it does not fit in 32 bits.")
    return array.astype(np.float32 if is_float else np.int32)


_EPISODE_STREAM = 0x6576616C
"""Folded into an episode's key, so that episode seed s shares no draws with member seed s."""


def episode_keys(seeds: UInt32[np.ndarray | Array, " episodes"]) -> PRNGKeyArray:
    """Return the key of each episode's seed."""
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), _EPISODE_STREAM))(seeds)


Spread = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Compiles a function of one member's trees into one of all members', placed on the devices.

It takes NumPy arrays [members, ...], or arrays that are placed already. Placed arrays may have more
rows than there are members: the rest are padding.
"""

Collect = Callable[[Hyper, Any, Callable[[], None]], Any]
"""From the members' placed hypers and states to their experience: NumPy arrays [members, ...].

It calls its last argument between steps, which raises if the run has to stop at once.
"""


class HostLoop(abc.ABC):
    """What steps a trainer's simulators outside JAX. Its `step` then takes their experience."""

    @abc.abstractmethod
    def experience(self, state: Any) -> Any:
        """Return arrays shaped as what one member collects for an iteration."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Describe all that decides the experience, and that the traced `step` does not show."""

    @abc.abstractmethod
    def open(
        self, spread: Spread, hyper: Hyper, state: Any, seeds: Sequence[int], first: int
    ) -> AbstractContextManager[Collect]:
        """Start the simulators of the members with these `seeds`, from iteration `first`."""

    @abc.abstractmethod
    def play(
        self, spread: Spread, hyper: Any, weights: Any, seeds: UInt32[np.ndarray, " episodes"]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Evaluate: yield metrics [members, episodes], block by block, until `seeds` are done."""


class Review(abc.ABC):
    """What looks at a member outside JAX after some iterations, such as a user's evaluation."""

    @abc.abstractmethod
    def is_due(self, i: int) -> bool:
        """Whether to look after iteration `i`."""

    @abc.abstractmethod
    def __call__(self, state: Any, i: int) -> tuple[Any, Mapping[str, Latest | Window]]:
        """Return one member's state with the findings, and the metrics of `step` that change."""

    @abc.abstractmethod
    def play(self, weights: Any, seeds: UInt32[np.ndarray, " episodes"]) -> dict[str, np.ndarray]:
        """Evaluate one member: return each metric, `score` among them, for each episode."""


class Trainer(abc.ABC):
    """One run of an algorithm, as pure functions.

    The runner builds one trainer for each group of members that share their static fields. Read
    those from `self.config`, and hyper fields from the `hyper` argument only.

    Attributes:
        Config: The trainer's fields.
        score: Its headline number. An instance may choose another to suit its config.
        unit: What `total_steps` counts.
        log_interval: Units between log rows, unless the user sets it.
        units_per_step: How many units one call of `step` advances.
        data: Read-only arrays that all members share. They are hashed, never saved.
        is_data_derived: Whether the config alone decides `data`, but for the hardware's rounding.
        notes: Things to tell the user once, such as an assumption made about their environment.
        description: What it takes to use the weights without the trainer, such as the names of
            the data's columns. run.json keeps it, so it holds only what JSON can.
        is_concurrent: Whether a step has large independent parts, for a CPU's spare cores.
        results: Columns of the log to report beside the score, as of a member's last row.
        cpu_block: Members that a CPU core takes at once. More would not stay in its cache.
        episode_block: Episodes that a member plays at once in an evaluation.
        host_loop: What collects its experience, if that is done outside JAX.
        review: What looks at its members between iterations, if that is done outside JAX.
    """

    Config: ClassVar[type[TrainerConfig]] = TrainerConfig
    score: Score
    unit: ClassVar[str] = "steps"
    log_interval: int = 100
    units_per_step: int = 1
    data: Any = ()
    is_data_derived: bool = False
    notes: tuple[str, ...] = ()
    description: Mapping[str, Any] = MappingProxyType({})
    is_concurrent: bool = False
    results: tuple[str, ...] = ()
    cpu_block: int = CPU_BLOCK
    episode_block: int = 256
    host_loop: HostLoop | None = None
    review: Review | None = None

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def reopen(cls, config: Any, description: Mapping[str, Any]) -> Self:
        """Build the trainer of saved weights, only to use them. It need not load its data."""
        return cls(config)

    @abc.abstractmethod
    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> Any:
        """Return the first state: arrays only, and everything that a step needs."""

    @abc.abstractmethod
    def step(self, hyper: Hyper, data: Any, state: Any, i: Int[Array, ""]) -> tuple[Any, Metrics]:
        """Run iteration `i`. Branch on `i`, never on `state`: a batched `cond` runs both sides."""

    @abc.abstractmethod
    def weights(self, state: Any) -> Mapping[str, Any]:
        """Return what is worth keeping, normalisers included: `last` and, optionally, `best`."""

    @abc.abstractmethod
    def evaluate(
        self, hyper: Hyper, data: Any, weights: Any, key: PRNGKeyArray
    ) -> Mapping[str, ArrayLike]:
        """Return the scalar metrics of one episode, `score` among them."""

    def episodes(self, seeds: UInt32[np.ndarray, " episodes"]) -> Any:
        """Return what `evaluate` takes as its `key` for each seed, along the first axis."""
        return episode_keys(seeds)

    def emit(self, hyper: Hyper, data: Any, state: Any, is_first: bool) -> Any:
        """Return arrays for a sink, such as a dataset: of the first state, or after a step."""
        raise InputError(f"{type(self).__name__} has nothing to write to a dataset.")

    def learned(self, state: Any) -> Any:
        """Return the arrays that must stay finite. A member has diverged once one does not."""
        return self.weights(state)["last"]

    def parameters(self, weights: Any) -> Any:
        """Return the trained arrays among `weights`, to be counted."""
        return weights

    def adopt(self, state: Any, weights: Any) -> Any:
        """Return a first state that holds another run's `weights`, for `init_from`."""
        raise InputError(f"init_from needs {type(self).__name__} to define adopt(state, weights).")

    def select_start(
        self, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]
    ) -> Mapping[str, np.ndarray]:
        """Rearrange `init_from`'s arrays, named by leaf, into the shapes of this trainer's."""
        return arrays

    def check_start(self, weights: Any, description: Mapping[str, Any]) -> tuple[str, ...]:
        """Refuse `init_from`'s weights, which have the right shapes, or return notes about them."""
        return ()

    def before_training(self, members: Mapping[str, SavedMember]) -> None:
        """Keep in `data` what is needed of the members of `saved_run` fields.

        It is not called for a run that is only evaluated, which therefore needs no other run.
        """
        return

    def policy(self, hyper: Hyper, weights: Any) -> Callable[..., Array]:
        """Return the function behind `Run.policy`."""
        raise InputError(f"{type(self).__name__} trains no policy. Use run.weights(member).")

    def frames(self, hyper: Hyper, weights: Any, seed: int) -> Iterator[np.ndarray]:
        """Yield an RGB picture for each step of the episode that `seed` gives an evaluation."""
        raise InputError(f"{type(self).__name__} makes no videos. Drop --video.")

    def demonstrate(
        self, hyper: Hyper, weights: Any, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        """Play the episodes that `seeds` give an evaluation, and keep their steps.

        With chance `epsilon` an action is replaced by a uniformly random one. For a `Task`,
        `jaxrl_suite.envs.demonstrating.demonstrate` does all of this.
        """
        raise InputError(
            f"{type(self).__name__} has no policy to record. Give a run of a trainer that acts, or "
            "define demonstrate(hyper, weights, seeds, epsilon)."
        )
