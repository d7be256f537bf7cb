"""`make demo`: train a small sweep, and report on it."""

import jaxrl_suite
from jaxrl_suite.cli.report import report


def main() -> None:
    jaxrl_suite.setup()
    sweep = {"learning_rate": [1e-4, 3e-4, 1e-3]}
    run = jaxrl_suite.train("ppo/cartpole", total_steps=80_000, seeds=5, sweep=sweep, name="demo")
    print()
    report([str(run.path)], out=run.path / "report.html")


if __name__ == "__main__":
    main()
