"""rlpyt's five statistics, for many members at once."""

import numpy as np
from jaxtyping import Int, Shaped

STATISTICS = ("Average", "Std", "Median", "Min", "Max")


def five_stats(
    name: str,
    values: Shaped[np.ndarray, "members size"],
    counts: Int[np.ndarray, " members"] | None = None,
    *,
    in_front: bool = False,
) -> dict[str, Shaped[np.ndarray, " members"]]:
    """Summarise each member's values, or its last `counts` values, in float64.

    `Std` is the population value. No values, or any NaN among them, gives five NaNs. `Min` and
    `Max` of integers are Python's integers, in arrays of objects that can hold a NaN too.
    """
    members, size = values.shape
    counts = np.full(members, size) if counts is None else np.clip(counts, 0, size)
    values = values.view(np.uint8) if values.dtype == bool else values
    is_whole = values.dtype.kind in "iu"
    middles = np.full((3, members), np.nan)
    ends = np.full((2, members), np.nan, object if is_whole else np.float64)
    with np.errstate(all="ignore"):
        for count in np.unique(counts[counts > 0]):
            rows = counts == count
            given = values[rows, size - count :]
            x = given.astype(np.float64, order="C")
            mean, std = x.mean(1), x.std(1)
            x.sort(axis=1)
            median = (x[:, (count - 1) // 2] + x[:, count // 2]) / 2
            has_nan = np.isnan(x[:, -1])  # NaN sorts last.
            middles[:, rows] = np.where(has_nan, np.nan, [mean, std, median])
            if is_whole:
                ends[:, rows] = [given.min(1).tolist(), given.max(1).tolist()]
            else:
                ends[:, rows] = np.where(has_nan, np.nan, [x[:, 0], x[:, -1]])
    names = [statistic + name if in_front else name + statistic for statistic in STATISTICS]
    return dict(zip(names, (*middles, *ends), strict=True))
