"""The class that a trainer subclasses."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, UInt32

from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer.config import Hyper, TrainerConfig
from jaxrl_suite.trainer.episodes import Demonstrations, Episodes, episode_keys
from jaxrl_suite.trainer.metrics import Derived, Metrics, Score
from jaxrl_suite.trainer.outside_jax import HostLoop, Review

CPU_BLOCK = 8


class SavedMember(NamedTuple):
    """A member of another run: its config by dotted key, its weights by leaf, their description.

    `inputs` are the hashes of what that run read.
    """

    values: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    description: Mapping[str, Any]
    inputs: Sequence[Any] = ()


class Prior(NamedTuple):
    """How to certify weights that are a distribution over policies.

    Attributes:
        draw: From the weights by leaf, and a count, to the weights of that many fixed policies.
        returns: The metric that holds an episode's return. None if the score is a cost in [0, 1].
        return_range: The returns that cost 1 and 0, if the config gives them.
    """

    draw: Callable[[Mapping[str, np.ndarray], int], list[dict[str, np.ndarray]]]
    returns: str | None = None
    return_range: Sequence[float] = ()


class Periodic(NamedTuple):
    """Work that follows only some steps, such as an evaluation. It learns nothing.

    A GPU's host queues it after those steps, whereas it has to wait for a `cond` in every `step`.

    Attributes:
        is_due: Whether it follows iteration `i`, which is a number or an array.
        run: `(hyper, data, state, i) -> state, metrics`. These replace `Latest` or `Window`
            metrics of `step`.
    """

    is_due: Callable[[Any], Any]
    run: Callable[[Hyper, Any, Any, Int[Array, ""]], tuple[Any, Metrics]]


class Evaluation(NamedTuple):
    """Episodes that the runner plays with each member's policy. Their mean return is the score.

    Attributes:
        make_episodes: From a member's `hyper` to where it plays. They give a `length` and a `cut`.
        episodes: How many each member plays.
        interval: Units between evaluations, whose best weights are then kept. With None, there is
            one, at the end.
        counts_cut: Whether an episode that was cut counts, with its return so far. If not, a
            member that has one is left without that evaluation.
    """

    make_episodes: Callable[[Hyper], Episodes]
    episodes: int
    interval: int | None = None
    counts_cut: bool = False


class Trainer(abc.ABC):
    """One run of an algorithm, as pure functions.

    The runner builds one trainer for each group of members that share their static fields. Read
    those from `self.config`, and hyper fields from the `hyper` argument only.

    A trainer that acts defines `policy` and `make_episodes`. It can then be evaluated, recorded,
    filmed, certified and exported. Any other defines `evaluate`.

    Attributes:
        Config: The trainer's fields.
        score: Its headline number. An instance may choose another to suit its config.
        no_score: What to tell the user if a member has trained, and still has no score.
        no_policy: What to tell the user who asks for a policy that the trainer lacks.
        unit: What `total_steps` counts.
        log_interval: Units between log rows, unless the user sets it.
        units_per_step: How many units one call of `step` advances.
        total_units: The run's length, if the config's `length_key` is not `total_steps`.
        data: Read-only arrays that all members share. They are hashed, never saved.
        is_data_derived: Whether the config alone decides `data`, but for the hardware's rounding.
        notes: Things to tell the user once, such as an assumption made about their environment.
        idle_keys: A note for each static key that is set but unread. A sweep gives the note only
            if none of its groups reads the key.
        description: What it takes to use the weights without the trainer, such as the names of
            the data's columns. run.json keeps it, so it holds only what JSON can.
        is_concurrent: Whether a step has large independent parts, for a CPU's spare cores.
        results: Columns of the log to report beside the score, as of a member's last row.
        derived: Columns that are computed from each row of the log.
        optional_state: A field of the state that only the log reads. A restore takes those of its
            arrays that a checkpoint lacks as NaN, and drops those that have no place.
        cpu_block: Members that a CPU core takes at once. More would not stay in its cache.
        episode_block: Episodes that a member plays at once in an evaluation.
        host_loop: What collects its experience, if that is done outside JAX.
        periodic: What follows some of its steps.
        evaluation: What the runner plays between its steps.
        review: What looks at its members between iterations, if that is done outside JAX.
        prior: How to draw the policies to certify. Without one, they are a sweep's members.
    """

    Config: ClassVar[type[TrainerConfig]] = TrainerConfig
    score: Score
    no_score: str = ""
    no_policy: str = ""
    unit: ClassVar[str] = "steps"
    log_interval: int = 100
    units_per_step: int = 1
    total_units: int | None = None
    data: Any = ()
    is_data_derived: bool = False
    notes: tuple[str, ...] = ()
    idle_keys: Mapping[str, str] = MappingProxyType({})
    description: Mapping[str, Any] = MappingProxyType({})
    is_concurrent: bool = False
    results: tuple[str, ...] = ()
    derived: Derived | None = None
    optional_state: str | None = None
    cpu_block: int = CPU_BLOCK
    episode_block: int = 256
    host_loop: HostLoop | None = None
    periodic: Periodic | None = None
    evaluation: Evaluation | None = None
    review: Review | None = None
    prior: Prior | None = None

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def making_inputs(
        cls, sweep: Any, folder: Any, saved: Any, train: Callable[..., Any] | None
    ) -> contextlib.AbstractContextManager[tuple[Any, list[str]]]:
        """Make the files that a `Sweep` needs in its `RunFolder`. Give the sweep, and notes.

        `saved` is the manifest of the run that is restored, if any. `train` is None in a dry run,
        which must leave nothing behind.
        """
        return contextlib.nullcontext((sweep, []))

    def after_training(self, folder: Any) -> None:
        """Add files of the trainer's own, such as a plot, to a `RunFolder` that has been saved."""
        return

    def figures(self, arrays: Mapping[str, np.ndarray]) -> Mapping[str, Any]:
        """Return Matplotlib figures by name, for TensorBoard and W&B, of a member's last weights.

        `arrays` are named by leaf. The runner asks at some checkpoints, and when training ends.
        """
        return {}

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

    def policy(self, hyper: Hyper, weights: Any) -> Any:
        """Return the `Policy` of one member's weights, which may be tracers."""
        name = type(self).__name__
        raise InputError(self.no_policy or f"{name} trains no policy. Use run.weights(member).")

    def make_episodes(self, hyper: Hyper) -> Episodes | None:
        """Return where one member's policy is played, or None if the trainer does not act."""
        return None

    def evaluate(
        self, hyper: Hyper, data: Any, weights: Any, key: PRNGKeyArray
    ) -> Mapping[str, ArrayLike]:
        """Return the scalar metrics of one episode, `score` among them."""
        episodes = self._episodes_for(hyper, "evaluate", "evaluate(hyper, data, weights, key)")
        return episodes.play(self.policy(hyper, weights), key)

    def episodes(self, seeds: UInt32[np.ndarray, " episodes"]) -> Any:
        """Return what `evaluate` takes as its `key` for each seed, along the first axis."""
        return episode_keys(seeds)

    def emit(self, hyper: Hyper, data: Any, state: Any, is_first: bool) -> Any:
        """Return arrays for a sink, such as a dataset: of the first state, or after a step."""
        raise InputError(f"{type(self).__name__} has nothing to write to a dataset.")

    def model(self, weights: Any) -> Any:
        """Return the dynamics model of these weights, as a pytree."""
        raise InputError(f"{type(self).__name__} trains no dynamics model.")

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

    def frames(self, hyper: Hyper, weights: Any, seed: int) -> Iterator[np.ndarray]:
        """Yield an RGB picture for each step of the episode that `seed` gives an evaluation."""
        episodes = self._episodes_for(hyper, "film", "frames(hyper, weights, seed)")
        return episodes.film(self.policy(hyper, weights), seed)

    def demonstrate(
        self, hyper: Hyper, weights: Any, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        """Play the episodes that `seeds` give an evaluation, and keep their steps.

        With chance `epsilon` an action is replaced by a uniformly random one.
        """
        episodes = self._episodes_for(
            hyper, "record", "demonstrate(hyper, weights, seeds, epsilon)"
        )
        return episodes.record(self.policy(hyper, weights), seeds, epsilon)

    @classmethod
    def training_seeds(cls, members: Iterable[Mapping[str, np.ndarray]]) -> range:
        """Return the episode seeds that any of these weights, named by leaf, were trained on."""
        return range(0)

    @classmethod
    def evaluate_saved(
        cls, run: Any, members: Sequence[int], which: str, seeds: np.ndarray, data: str | None
    ) -> list[dict[str, Any]] | None:
        """Evaluate members of an `OpenedRun` in a way of its own, such as on the files `data`.

        Returns:
            Each member's metrics, or None to play the episodes of `seeds` with `evaluate`.
        """
        if data is not None:
            raise InputError(f"A run of {cls.__name__} holds no dynamics model. Drop --data.")
        return None

    @classmethod
    def saved_model(cls, run: Any, member: int, which: str) -> Any:
        """Return the dynamics model of an `OpenedRun`'s member, from its files alone."""
        trainer = run.record.config["trainer"]
        raise InputError(f"{run.folder.path} holds no dynamics model: its trainer is {trainer}.")

    @classmethod
    def saved_figure(
        cls, run: Any, show: str, member: int | None, which: str, seed: int, certificate: Any
    ) -> Any:
        """Return the Matplotlib figure of an `OpenedRun` that `Run.draw` describes."""
        trainer = run.record.config["trainer"]
        raise InputError(f"{run.folder.path} has nothing to draw: its trainer is {trainer}.")

    def _episodes_for(self, hyper: Hyper, verb: str, method: str) -> Episodes:
        if (episodes := self.make_episodes(hyper)) is None:
            raise InputError(
                self.no_policy
                or f"{type(self).__name__} has no policy to {verb}. Give a run of a trainer that "
                f"acts, or define policy and make_episodes, or {method}."
            )
        return episodes
