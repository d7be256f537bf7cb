"""The fields of multi-task cloning. Those that the original has keep its names."""

from typing import Annotated, Any, Literal

import pydantic

from jaxrl_suite.demos.preprocessors import Preprocessor
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.fields import Section, code, files, hyper, setting, static
from jaxrl_suite.imitation.augment import MODES
from jaxrl_suite.trainer import TrainerConfig

DEMO = "Demo"
TEACHER_ROLLOUT = 8192
"""The steps in a rollout of each game's PPO preset."""
Game = Literal["Asterix", "Breakout", "Freeway", "SpaceInvaders"]


def _known_mode(name: str | None) -> str | None:
    if name not in (None, "none", *MODES):
        raise ValueError(f"it is unknown.{nearest(str(name), MODES)} Use none, {', '.join(MODES)}")
    return None if name == "none" else name


class TeachersConfig(Section):
    """PPO teachers to train and record first, for a run that is given no `demos`."""

    games: tuple[Game, ...] = static(
        (), "MinAtar games for which to train and record PPO teachers, if you give no demos."
    )
    total_steps: int | None = static(
        None, "Each teacher's steps; none takes those of the game's PPO preset.", ge=1
    )
    episodes: int = static(25, "Episodes to record of each teacher.", ge=1)
    seed: int = static(0, "The teachers' seed.", ge=0, lt=2**32)
    num_envs: int | None = static(
        None,
        "Each teacher's number of environments. Raise it on an accelerator: a rollout keeps its "
        "total steps, and micro-batches are turned off. None keeps the PPO preset's 64, which "
        "suit a CPU.",
        ge=1,
        le=TEACHER_ROLLOUT,
    )


class ImitationConfig(TrainerConfig):
    """Multi-task behavioural cloning. `total_steps` counts updates."""

    total_steps: int = static(20_000, "Updates of each member.", ge=1)
    demos: tuple[str, ...] = files(
        (),
        "Files, globs or folders of demonstrations, or minari:ID. Each file is a source.",
        words=("minari:",),
    )
    teachers: TeachersConfig = TeachersConfig()
    add_preproc: Preprocessor = static(
        "LoRes4E", "How MAGICAL's frames are shrunk and stacked.", inference=True
    )
    omit_noop: bool | None = static(
        None, "Drop the steps with action 0; none does so for MAGICAL's files only."
    )
    validation_share: float = static(
        0.0, "Share of each task's episodes to hold out, at least one if above 0.", ge=0, lt=1
    )
    aug_mode: Annotated[str | None, pydantic.AfterValidator(_known_mode)] = static(
        "all", "The augmentation of training images, or none."
    )

    net_convs: Literal["auto", "magical", "small", "dense"] = static(
        "auto",
        "The convolutional layers: magical has five, small has two and dense has none. auto "
        "chooses by the size of the observations.",
        inference=True,
    )
    net_width_mul: int = static(2, "A factor on every layer's width.", ge=1, le=64, inference=True)
    net_use_bn: bool = static(
        True, "Batch normalisation after each convolution's ReLU.", inference=True
    )
    net_dropout: float = hyper(0.0, "Share of channels and shared units to drop.", ge=0, lt=0.7)
    net_coord_conv: bool = static(
        False, "Give each convolution its pixels' coordinates.", inference=True
    )
    net_attention: bool = static(
        False, "Four-head attention after the convolutions.", inference=True
    )
    net_task_spec_layers: int = static(
        1, "Layers in each task's head.", ge=1, le=16, inference=True
    )
    net_head_init: Literal["fan_in", "normal"] = static(
        "fan_in", "The heads' first weights: U(±1/√fan_in), or the original's N(0, 1)."
    )

    scale_actions: bool = static(
        True,
        "Learn continuous actions in units in which −1 and 1 are their bounds. The least or "
        "greatest demonstrated action stands in for a missing bound.",
        inference=True,
        formerly=False,
    )

    batch_size: int = static(32, "Samples in an update, over all tasks.", ge=1)
    optimizer: Literal["sgd", "adam"] = static("sgd", "The optimiser.")
    learning_rate: float = hyper(1e-3, "The step size.", ge=0)
    anneal_learning_rate: bool = static(False, "Lower the rate linearly to 0 at total_steps.")
    momentum: float = hyper(0.1, "Momentum, for optimizer=sgd.", ge=0, lt=1)
    min_bc: bool = static(
        False,
        "Learn a weight for each file of demonstrations, which favours those that are easiest to "
        "predict.",
    )

    eval_every_n_batches: int = static(
        1000,
        "Updates in a round. Each round ends with an evaluation and a log row.",
        ge=1,
        le=1_000_000,
    )
    eval_n_traj: int = static(
        5, "Episodes of each task after a round; 0 plays none in training.", ge=0, le=10_000
    )
    test_n_traj: int = static(
        50, "Episodes of each task's variants after the last round.", ge=0, le=10_000
    )
    variants: tuple[str, ...] = static(
        (),
        "The variants to test beside Demo. The default is the MinAtar suite's five or, with an "
        "evaluator, no others.",
    )
    evaluator: Any = code(
        None, "FILE.py:NAME of evaluator(policy, task, variant, episodes, seed) -> scores."
    )
    baselines: dict[str, tuple[float, float]] = static(
        {}, "For a task, the scores [random, teacher] that are normalised to 0 and 1."
    )
    task: str | None = setting(None, "The one task that a saved run plays, films or records.")

    @pydantic.model_validator(mode="after")
    def _check(self) -> "ImitationConfig":
        if self.net_use_bn and self.batch_size == 1:
            raise InputError("net_use_bn needs a batch_size of 2 or more.")
        if len(set(self.teachers.games)) < len(self.teachers.games):
            raise InputError("teachers.games lists a game twice.")
        if TEACHER_ROLLOUT % (self.teachers.num_envs or 1):
            raise InputError("teachers.num_envs should be a power of 2, such as 256.")
        for task, (random, teacher) in self.baselines.items():
            if random == teacher:
                raise InputError(f"baselines.{task} should be two different scores.")
        return self

    def pinned_hypers(self) -> set[str]:
        """Without dropout, no mask is drawn at all."""
        return set() if self.net_dropout else {"net_dropout"}
