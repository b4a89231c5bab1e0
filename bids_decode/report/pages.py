"""A summary to a page."""

import base64
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from bids_decode.errors import MissingInputError
from bids_decode.report import drawing, wording
from bids_decode.report.cautions import list_limits, list_rivals
from bids_decode.report.colours import colour_states
from bids_decode.report.group import describe_group
from bids_decode.report.inside import name_map
from bids_decode.report.participant import describe_participant
from bids_decode.report.results import read_json


@dataclass(frozen=True)
class Page:
    """`figures` holds each figure as a file, by name, when a format was asked for."""

    html: str
    figures: dict[str, bytes]


@cache
def _load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("bids_decode.report"), autoescape=True)
    filters = (wording.percent, wording.number, wording.p_value, wording.seconds, wording.count, wording.capital)
    environment.filters |= {
        function.__name__: function for function in (*filters, colour_states, name_map, list_limits, list_rivals)
    }
    environment.tests["known"] = wording.is_known
    return environment


def render_page(root: Path, summary: Path, *, figures: str | None) -> Page:
    """The page of the group's or a participant's `summary`, a path within the output folder `root`."""
    record, files = read_json(root / summary), {}

    def embed(chart: drawing.Chart, name: str) -> str:
        """As an image of its own, a figure shares no ids with the others and can run no script."""
        svg = drawing.encode(chart.figure, "svg")
        if figures:
            files[f"{name}.{figures}"] = svg if figures == "svg" else drawing.encode(chart.figure, figures)
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()

    kind, describe = ("participant", describe_participant) if "participant" in record else ("group", describe_group)
    template = _load_templates().get_template(f"{kind}.html")
    try:
        with drawing.styled():
            return Page(template.render(describe(root, record), study=record, embed=embed), files)
    except FileNotFoundError as error:
        raise MissingInputError(f"{error.filename} is missing. Run once without --reports-only.") from error
