"""A picture of a distribution over weights."""

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure


def plot_parameters(
    mu: Float[np.ndarray, " size"], logvar: Float[np.ndarray, " size"], title: str
) -> Figure:
    """Scatter each weight's mean and standard deviation against its place in the vector."""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    grid = figure.subplots(2, sharex=True)
    size = float(np.clip(120 / np.sqrt(len(mu)), 0.5, 5))
    sigma = np.exp(logvar.astype(np.float64) / 2)
    for axes, values, name in zip(grid, (mu, sigma), ("mean μ", "deviation σ"), strict=True):
        axes.plot(values, linestyle="none", marker=".", markersize=size, rasterized=True)
        axes.set_ylabel(name)
    if sigma.max() > 30 * sigma.min() > 0:
        grid[1].set_yscale("log")
    grid[1].set_xlabel("parameter index")
    figure.align_ylabels()
    figure.suptitle(title)
    return figure
