"""The mean curves as a CSV file that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterable

import numpy as np

from jaxrl_suite.report.curves import AXES, mean_curve
from jaxrl_suite.report.entries import Entry
from jaxrl_suite.report.text import plain

_HEADER = "group,axis,x,mean,low,high,runs\r\n"


def curves_csv(entries: Iterable[Entry]) -> bytes:
    """Write a line for each point of each entry's curves."""
    file = io.StringIO()
    file.write(_HEADER)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for entry in entries:
        name = plain(entry.name)
        if name.lstrip().startswith(tuple("=+-@＝＋－＠")):  # It would be run as a formula.
            name = f"'{name}"
        for axis in AXES:
            if curve := mean_curve(entry, axis):
                points = zip(np.c_[curve.x, *curve.band].tolist(), curve.runs.tolist(), strict=True)
                writer.writerows([name, axis, *numbers, runs] for numbers, runs in points)
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark.
