"""A run comes in several spaces, formats and variants. One flavour serves the whole study."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from bids_decode.errors import DataError, NothingMatchedError
from bids_decode.inputs.names import comparable, identify_run, same
from bids_decode.inputs.run import Run
from bids_decode.lists import group
from bids_decode.spaces.formats import format_of

UNALIGNED = (
    *("native", "T1w", "T2w", "anat", "func", "boldref", "individual", "orig", "fsnative"),
    *("scanner", "run", "session", "subject", "bold"),
)
# Volumes come first because they need no mesh, and so no download.
FORMAT_ORDER = ("volume", "cifti", "gifti", "parcels")
FAVOURITES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym", "fsLR", "fsaverage5", "T1w")


@dataclass(frozen=True)
class Preference:
    """What an atlas or a trained model suggests, where the options leave a choice."""

    atlas: str | None = None
    task: str | None = None
    format: str | None = None
    space: str | None = None
    keeps_rest: bool = True  # otherwise rest runs that are chosen are decoded like those of a task


def space_name(space: dict[str, str]) -> str:
    return space.get("space", "native")


def atlas_name(space: dict[str, str]) -> str | None:
    return space.get("seg", space.get("atlas"))


def describe_space(space: dict[str, str]) -> str:
    details = (f"{key}-{value}" for key, value in space.items() if key != "space" and value != "preproc")
    return ":".join([space_name(space), *details])


def _flavour(run: Run) -> tuple[str, ...]:
    """What must be the same across a study. Resolution is not, because grids are resampled."""
    return format_of(run.bold[0]), *(f"{key}-{value}" for key, value in run.space.items() if key not in ("res", "part"))


def choose_flavour(runs: list[Run], space: str | None, preference: Preference) -> tuple[tuple[str, ...], str | None]:
    """The best flavour of those that fit --space, and its resolution."""
    name, *details = (space or "").removeprefix("space-").split(":")
    wanted = [detail.partition("-")[::2] for detail in details]
    fitting = [run for run in runs if name in ("", space_name(run.space))]
    fitting = [run for run in fitting if all(same(key, value, run.space.get(key)) for key, value in wanted)]
    if not fitting:
        spaces = sorted({describe_space(run.space) for run in runs})
        raise NothingMatchedError(f"No task run is in the space {space}; there is {', '.join(spaces)}.")
    counts = Counter(map(_flavour, fitting))
    best = min(fitting, key=lambda run: list(_list_drawbacks(run, preference, counts[_flavour(run)]).values()))
    return _flavour(best), best.space.get("res")


def _list_drawbacks(run: Run, preference: Preference, n_runs: int) -> dict[str, Any]:
    """What counts against a copy of a run, the weightiest first. Copies are compared by these values in order."""
    name, kind, resolution = space_name(run.space), format_of(run.bold[0]), comparable("res", run.space.get("res"))
    return {
        "not the atlas asked for": preference.atlas is not None and atlas_name(run.space) != preference.atlas,
        "not the model's format": kind != preference.format,
        "not the model's space": name != preference.space,
        "not aligned": name in UNALIGNED and kind != "parcels",
        "one echo, or an odd copy": "echo" in run.space or "other" in run.space,
        "a smoothed or denoised image": run.space.get("desc", "preproc") != "preproc" and kind != "parcels",
        "format": FORMAT_ORDER.index(kind),
        "few runs": -n_runs,
        "unusual space": FAVOURITES.index(name) if name in FAVOURITES else len(FAVOURITES),
        "alphabet": _flavour(run),
        "not 2 mm, and above all 1 mm": (resolution != "2", resolution == "1", resolution),
    }


def keep_one_copy(copies: list[Run], choice: tuple[tuple[str, ...], str | None]) -> list[Run]:
    flavour, resolution = choice
    by_run = group((run for run in copies if _flavour(run) == flavour), lambda run: identify_run(run.entities))
    runs = []
    for candidates in by_run.values():
        best = [run for run in candidates if same("res", run.space.get("res"), resolution)] or candidates[:1]
        best.sort(key=lambda run: run.bold[0].suffix == ".nii")
        if len(best) > 1 and best[0].name != best[1].name:
            raise DataError(f"{best[0].bold[0]} and {best[1].bold[0]} are the same run. Keep one.")
        runs.append(best[0])
    return sorted(runs, key=lambda run: [part.rjust(12) for part in identify_run(run.entities)])
