"""What the parent and a worker tell each other about a simulator."""

from typing import Any, NamedTuple

ATARI_TIME_LIMIT = 27_000
SMALLEST_IMAGE = 16
"""An array of bytes with sides this long is an image, and its channels are put last."""


def procgen_time_limit(game: str) -> int:
    """Return the steps after which the DNA code cuts off an episode of a game."""
    return {"bigfish": 6000, "bossfight": 8000, "plunder": 4000}.get(game, 1000)


class Recipe(NamedTuple):
    """How to build a simulator: `SimulatorConfig`, with the family's defaults filled in.

    Attributes:
        title: The value of `env`, for messages.
        name: The game or id. Empty for a user's own environment.
        source: A user's reference, class or object, or an id's entry in the parent's registry.
        time_limit: None leaves it to the simulator.
    """

    title: str
    family: str
    name: str
    source: Any
    kwargs: dict[str, Any]
    time_limit: int | None = None
    embed_time: bool = False
    clock: str = "elapsed"
    embed_action: bool = False
    color: str = "rgb"
    frame_stack: int = 1
    stack_padding: str = "first"
    preprocessing: str = "dna"
    frame_skip: int = 4
    frame_size: int = 84
    noop_max: int = 30
    terminal_on_life_loss: bool = False
    sticky_actions: float = 0.0
    full_action_space: bool = False
    difficulty: str = "hard"


class Description(NamedTuple):
    """A simulator as an agent meets it.

    Attributes:
        observation_space: A Gymnasium space, after preprocessing.
        action_space: `Discrete`, or a `Box` of floats.
        time_limit: The most steps in an episode, if that is known.
        label: The game or id, such as `Pong`.
        notes: What a user should be told once.
    """

    observation_space: Any
    action_space: Any
    time_limit: int | None
    label: str
    notes: tuple[str, ...]
