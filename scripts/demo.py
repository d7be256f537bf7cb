"""`make demo`: train a small sweep, print its result and plot its learning curves."""

import matplotlib.figure
import numpy as np

import jaxrl_suite
from jaxrl_suite.cli.tables import print_scores

RATES = [1e-4, 3e-4, 1e-3]
SEEDS = 4


def main() -> None:
    jaxrl_suite.setup()
    run = jaxrl_suite.train(
        "ppo/cartpole", seeds=SEEDS, sweep={"learning_rate": RATES}, name="demo"
    )
    print("\nMean return of each member's last 100 training episodes:\n")
    print_scores(run.summary()["members"], higher_is_better=True)

    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for rate in RATES:
        logs = [run.progress(m.index) for m in run.members if m.swept["learning_rate"] == rate]
        steps = logs[0]["Diagnostics/CumSteps"] / 1000
        returns = np.array([log["ReturnAverage"] for log in logs])
        [line] = axes.plot(steps, np.median(returns, 0), label=f"{rate:g}")
        axes.fill_between(
            steps, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2, linewidth=0
        )
    axes.set(
        title=f"PPO on CartPole-v1: median and range of {SEEDS} seeds",
        xlabel="Environment steps (thousands)",
        ylabel="Mean return of the last 100 episodes",
    )
    axes.legend(title="learning_rate")
    figure.savefig(run.path / "returns.png", dpi=150)
    print(f"Plot: {run.path / 'returns.png'}")


if __name__ == "__main__":
    main()
