"""A table of whole calls, each timed through the command, through Python and by its peer."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import make_parser, show, time_code, time_command
from bids_decode.settings.declare import spell

ROUTES = ("command", "Python", "peer")


@dataclass(frozen=True)
class Call:
    """Calls with the same `folder` reuse the stages before them. `peer` is a function of `pipeline_peers`."""

    folder: str
    options: dict = field(default_factory=dict)
    peer: Callable | None = None


def as_arguments(options):
    words = []
    for name, value in options.items():
        words += [spell(name), *([] if value is True else value if isinstance(value, list) else [value])]
    return words


def time_route(route, study, out, call):
    """None if the call has no peer."""
    if route == "command":
        return time_command(study, out, "group", *as_arguments(call.options))
    if route == "Python":
        return time_code(f"import bids_decode\nbids_decode.run(*{[str(study), str(out)]}, nprocs=1, **{call.options})")
    return call.peer and time_code(f"from {call.peer.__module__} import *\n{call.peer.__name__}({str(study)!r})")


def measure(study, list_calls, routes, skipped):
    """`list_calls(study, root)` names the calls, whose output folders lie in `root`."""
    rows = {}
    for route in routes:
        root = study.parent / route
        for name, call in list_calls(study, root).items():
            if not name.startswith(tuple(skipped)):
                cost = time_route(route, study, root / call.folder, call)
                cell = f"{cost.cpu:.1f} s, {cost.peak:.0f} MB" if cost else ""
                rows.setdefault(name, {"call": name})[route] = cell
    return list(rows.values())


def run_benchmark(description, designs, quick, simulate, list_calls):
    parser = make_parser(description)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--sizes", nargs="+", choices=list(designs), default=list(designs))
    parser.add_argument("--skip", nargs="+", default=(), help="calls whose names start like this")
    options = parser.parse_args()
    for size, design in ({"quick": quick} if options.quick else {s: designs[s] for s in options.sizes}).items():
        with tempfile.TemporaryDirectory() as temporary:
            rows = measure(simulate(Path(temporary, "study"), design), list_calls, options.routes, options.skip)
        about = f"{design.n_participants} people, {design.grid.n_locations:,} voxels"
        show(f"{size}: {about} (CPU seconds and peak memory on one core, imports counted)", rows)
