"""`make demo`: train a small sweep, and report on it."""

import jaxrl_suite
from jaxrl_suite.cli import app


def main() -> None:
    jaxrl_suite.setup()
    sweep = {"learning_rate": [1e-4, 3e-4, 1e-3]}
    run = jaxrl_suite.train("ppo/cartpole", total_steps=80_000, seeds=5, sweep=sweep, name="demo")
    print()
    app(["report", str(run.path), "--out", str(run.path / "report.html")], standalone_mode=False)


if __name__ == "__main__":
    main()
