"""The fields of a planner, and of episodes played with one."""

from typing import Any

from jaxrl_suite.fields import Section, static


class PlannerConfig(Section):
    """MPPI's settings."""

    horizon: int = static(20, "Steps in a plan.", ge=1, le=10_000)
    rollouts: int = static(1000, "Plans tried in each update.", ge=1, le=1_000_000)
    temperature: float = static(1.0, "MPPI's λ, in summed reward. Lower is greedier.", gt=0)
    sigma: float = static(1.0, "Deviation of the tried actions, as a share of their limit.", gt=0)
    warm_start: bool = static(False, "Start each plan from the rest of the one before.")

    def mppi_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `MPPI`."""
        names = {"horizon", "rollouts", "temperature", "sigma", "disagreement_penalty"}
        return self.model_dump(include=names)


class ControlConfig(PlannerConfig):
    """A planner that uses a learned model."""

    disagreement_penalty: float = static(
        0.0, "Reward lost for each unit by which the ensemble's members disagree.", ge=0
    )
    noisy_observations: bool = static(
        True, "Plan from the noisy observation. The original read the clean state."
    )


class ObservingConfig(ControlConfig):
    """A planner, and the policies that choose when it observes."""

    rows: int = static(1, "Rows of each plan that discrete_planning follows.", ge=1)
    observations: int | None = static(
        None, "How often continuous_planning should observe in an episode.", ge=1, le=500
    )
    min_interval: float = static(
        1.0, "Least time between two observations of a pe model, as a share of dt.", ge=0, le=1
    )
    particles: int | None = static(
        None, "Samples that measure uncertainty; none takes 10 × rollouts.", ge=2, le=10_000_000
    )
    observing_cost: float | None = static(
        None, "Price of an observation, in summed reward; none takes 50, or 250 for cancer.", ge=0
    )
    tuning_episodes: int = static(2, "Episodes that tune a threshold.", ge=1)
    scale_particle_actions: bool = static(
        True, "Move the particles under the planned actions. The original left out their limit."
    )
    stop_at_threshold: bool = static(
        True,
        "discrete_monitoring observes at the first uncertain row. The original skipped that row "
        "and went on.",
    )
