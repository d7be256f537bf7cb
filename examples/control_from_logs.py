"""From a CSV to closed-loop control: hold the lower of two tanks at a level.

    python examples/control_from_logs.py

A pump fills the upper tank, which drains into the lower. It pumps in four times as fast as it
pumps out. `plant` stands for the real system: the model and the planner never see it.
"""

import csv
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxrl_suite

LOW, HIGH = -0.5, 2.0
PERIOD, TARGET = 0.5, 1.5


def plant(levels, pump):
    """Return the levels one period later, in metres."""
    for _ in range(10):
        flows = np.sqrt(levels)
        rates = np.array([pump - flows[0], flows[0] - flows[1]])
        levels = np.maximum(levels + PERIOD / 10 * rates, 0)
    return levels


def write_log(path, unit=1):
    """Log 40 trials of random pumping. The lower level is in metres × `unit`."""
    random = np.random.default_rng(0)
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["trial", "time", "upper", "lower", "pump"])
        for trial in range(40):
            levels = random.uniform(0, 3, 2)
            for step in range(50):
                upper, lower = levels + random.normal(0, 0.005, 2)
                pump = random.uniform(LOW, HIGH)
                writer.writerow([trial, step * PERIOD, upper, lower * unit, pump])
                levels = plant(levels, pump)


def learn(path, out):
    """Train on the log. As a command: jaxrl train ensemble/logs data=FILE columns.actions=pump"""
    columns = {"observations": ["upper", "lower"], "actions": ["pump"]}
    return jaxrl_suite.train(
        "ensemble/logs", data=path, columns=columns, widths=[32, 32], total_steps=3000, out=out
    )


def control(model, unit=1):
    """Drive the plant from empty. Return the lower level and the pump's rate at each step."""
    planner = jaxrl_suite.MPPI(
        model,
        reward=lambda obs, action: -((obs[1] / unit - TARGET) ** 2),
        low=LOW,
        high=HIGH,
        horizon=8,
        temperature=0.02,
        sigma=0.5,
        disagreement_penalty=0.1,
    )
    levels, plan, history = np.zeros(2), None, []
    for key in jax.random.split(jax.random.key(0), 30):
        action, plan = planner.act(key, levels * [1, unit], plan)
        levels = plant(levels, float(action[0]))
        history.append((levels[1], float(action[0])))
    return np.array(history).T


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "tanks.csv"))
        run = learn(log, Path(folder, "run"))
        for column in run.evaluate()[0]["columns"]:
            errors = ", ".join(f"{x:.3f} at {steps}" for steps, x in column["rmse"].items())
            print(f"{column['name']}: RMSE {errors}; coverage {column['coverage']:.0%}")
        lower, pump = control(run.model())
    print(f"The level settles at {lower[-10:].mean():.3f}; the target is {TARGET}.")
