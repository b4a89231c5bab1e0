"""Where each output goes."""

import re
from collections.abc import Mapping
from pathlib import Path

# BIDS' order, with our own `target` before `desc`.
ORDER = "sub tpl ses task acq ce rec dir run chunk hemi space atlas seg target fold stat desc".split()  # noqa: SIM905
GROUP_SUMMARY = Path("group/summary.json")
GROUP_PAGE = Path("group.html")


def as_label(text: str) -> str:
    """Any text as a BIDS label."""
    return re.sub(r"[^a-zA-Z0-9]", "", text) or "x"


def join_entities(entities: Mapping[str, str]) -> str:
    return "_".join(f"{key}-{entities[key]}" for key in sorted(entities, key=ORDER.index))


def place(entities: Mapping[str, str], ending: str) -> Path:
    """The path, within the output folder, of a participant's, a template's or the group's file."""
    homes = [f"{key}-{entities[key]}" for key in ("sub", "tpl", "ses") if key in entities]
    return Path(*homes, "func" if homes else "group", f"{join_entities(entities)}_{ending}")


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] + ".json")


def fold_folder(fold: int) -> Path:
    """Within a model's folder. Fold 0 is the final model."""
    return Path(f"fold-{fold}" if fold else "")


def model_folder(entities: Mapping[str, str], fold: int = 0) -> Path:
    return Path("models", join_entities(entities), fold_folder(fold))


def participant_summary(label: str) -> Path:
    return Path(f"sub-{label}", f"sub-{label}_summary.json")


def participant_page(label: str) -> Path:
    return Path(f"sub-{label}.html")
