"""The report as one HTML page that needs no script, network or other file."""

import base64
from collections.abc import Sequence
from typing import Any

import jinja2

from jaxrl_suite.report import text
from jaxrl_suite.report.findings import Report
from jaxrl_suite.report.plots import Picture
from jaxrl_suite.report.style import COLOURS


def render(report: Report, pictures: Sequence[Sequence[Picture]]) -> bytes:
    """Write the page. `pictures` holds each section's figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxrl_suite.report", "templates"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "counted": text.counted,
        "number": text.number,
        "span": text.span,
    }
    groups = [group for row in report.rows for group in row.entry.groups]
    page = environment.get_template("page.html").render(
        report=report,
        sections=list(zip(report.sections, pictures, strict=True)),
        sources={str(group.path): group.program for group in groups},
        runs=sum(row.runs for row in report.rows),
        colours=COLOURS,
    )
    return page.encode()


def _printable(value: Any) -> Any:
    return text.plain(value) if type(value) is str and not value.isprintable() else value
