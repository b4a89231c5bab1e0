"""Where each output goes."""

import re
from collections.abc import Mapping
from pathlib import Path

# BIDS' order, with our own `target` before `desc`.
ORDER = "sub tpl ses task acq ce rec dir run chunk hemi space atlas seg target fold stat desc".split()  # noqa: SIM905


def as_label(text: str) -> str:
    """Any text as a BIDS label."""
    return re.sub(r"[^a-zA-Z0-9]", "", text) or "x"


def join_entities(entities: Mapping[str, str]) -> str:
    return "_".join(f"{key}-{entities[key]}" for key in sorted(entities, key=ORDER.index))


def add_variant(entities: Mapping[str, str], variant: str | None) -> dict[str, str]:
    """With the name of a --variant at the end of the `desc`."""
    if not variant:
        return dict(entities)
    label = as_label(variant)
    return {**entities, "desc": entities.get("desc", "") + label[0].upper() + label[1:]}


def place(entities: Mapping[str, str], ending: str, folder: Path | None = None) -> Path:
    """The path of a participant's, a template's or the group's file: in `folder`, or within the output folder."""
    homes = [f"{key}-{entities[key]}" for key in ("sub", "tpl", "ses") if key in entities]
    name = f"{join_entities(entities)}_{ending}" if entities else ending
    return (folder or Path(*homes, "func" if homes else "group")) / name


def place_overview(label: str | None, ending: str, variant: str | None = None) -> Path:
    """A file that sums up a participant or, with no `label`, the group."""
    folder = Path(f"sub-{label}" if label else "group")
    return place(add_variant({"sub": label} if label else {}, variant), ending, folder)


def place_page(label: str | None) -> Path:
    return Path(f"sub-{label}.html" if label else "group.html")


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] + ".json")


def fold_folder(fold: int) -> Path:
    """Within a model's folder. Fold 0 is the final model."""
    return Path(f"fold-{fold}" if fold else "")


def model_folder(entities: Mapping[str, str], fold: int = 0) -> Path:
    return Path("models", join_entities(entities), fold_folder(fold))
