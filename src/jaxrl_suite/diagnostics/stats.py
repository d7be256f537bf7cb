"""rlpyt's five statistics, for many members at once."""

import numpy as np
from jaxtyping import Int, Shaped

STATISTICS = ("Average", "Std", "Median", "Min", "Max")


def five_stats(
    name: str,
    values: Shaped[np.ndarray, "members size"],
    counts: Int[np.ndarray, " members"] | None = None,
) -> dict[str, Shaped[np.ndarray, " members"]]:
    """Summarise each member's values, or its last `counts` values, in float64.

    `Std` is the population value. No values, or any NaN among them, gives five NaNs.
    """
    members, size = values.shape
    counts = np.full(members, size) if counts is None else np.clip(counts, 0, size)
    columns = np.full((len(STATISTICS), members), np.nan)
    with np.errstate(all="ignore"):
        for count in np.unique(counts[counts > 0]):
            rows = counts == count
            x = np.sort(values[rows, size - count :].astype(np.float64), axis=1)
            median = (x[:, (count - 1) // 2] + x[:, count // 2]) / 2
            found = np.array([x.mean(1), x.std(1), median, x[:, 0], x[:, -1]])
            columns[:, rows] = np.where(np.isnan(x[:, -1]), np.nan, found)  # NaN sorts last.
    return {name + statistic: column for statistic, column in zip(STATISTICS, columns, strict=True)}
