"""All that a report says, whether as a table, a page or JSON."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.report.comparison import Comparison, Row
from jaxrl_suite.report.estimates import Aggregates


class Section(NamedTuple):
    """A comparison, the command that reruns its best row, and what to know about that row."""

    comparison: Comparison
    command: str | None
    cautions: list[str]


@dataclasses.dataclass
class Report:
    """The result of `make_report`.

    Attributes:
        rows: The groups, in the order in which they were read.
        sections: The same groups, ranked among those that they can be compared with.
        notes: What the numbers leave out or mix.
        page: The HTML file.
        figures: The PNG and PDF files.
        csv: The file of curves, if one was asked for.
    """

    rows: list[Row]
    sections: list[Section]
    notes: list[str]
    page: Path
    csv: Path | None = None
    figures: list[Path] = dataclasses.field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """Return what `jaxrl report --json` prints."""
        places = {
            row: (section.comparison, rank)
            for section in self.sections
            for rank, row in enumerate(section.comparison.rows, 1)
        }
        return {
            "groups": [_group(row, *places[row]) for row in self.rows],
            "best": [
                {
                    "name": comparison.best.entry.name,
                    "score_name": comparison.score_name,
                    "tasks": list(filter(None, comparison.tasks)),
                    "among": len(comparison.rows),
                    "differing": comparison.differing,
                    "command": command,
                    "cautions": cautions,
                }
                for comparison, command, cautions in self.sections
                if comparison.best
            ],
            "notes": self.notes,
            "page": str(self.page),
            "figures": [str(path) for path in self.figures],
            "csv": self.csv and str(self.csv),
        }


def _group(row: Row, comparison: Comparison, rank: int) -> dict[str, Any]:
    entry = row.entry
    found = row.aggregates._asdict() if row.aggregates else dict.fromkeys(Aggregates._fields)
    found["best_beats"] = comparison.improvement_over(row)
    numbers: dict[str, Any] = {}
    for name, estimate in found.items():
        value, interval = estimate or (None, None)
        numbers |= {name: value, f"{name}_interval": interval and list(interval)}
    return {
        "name": entry.name,
        "runs": row.runs,
        "scored": row.scored,
        "diverged": row.diverged,
        **numbers,
        "rank": None if comparison.unranked else rank,
        "score_name": entry.score_name,
        "higher_is_better": entry.higher_is_better if entry.has_direction else None,
        "tasks": list(filter(None, entry.tasks)),
        "swept": entry.swept,
        "paths": list(dict.fromkeys(str(group.path) for group in entry.groups)),
    }
