"""Finished outputs, as the reports read them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from bids_decode.evaluation.scoring import MainScore
from bids_decode.events import REST
from bids_decode.outputs.tables import read_tsv
from bids_decode.report.cautions import shows_effect
from bids_decode.report.wording import capital, is_known, number, percent
from bids_decode.settings.decoders import DECODERS

FEATURES = {"networks": "network", "atlas": "region", "parcels": "parcel", "voxels": "location", "clips": "voxel"}
HEADLINES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "balanced_accuracy": ("balanced accuracy", percent),
    "r": ("r =", number),
    "spearman_r": ("Spearman's r =", number),
}
SMALLEST_ORDER_GAIN = 0.02  # of accuracy, over the single clock
QUESTIONS = {"trial": "Which condition was each trial?", "frame": "What is the person doing in each frame?"}


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def list_pages(table: pd.DataFrame) -> list[str]:
    """Where each row of a table of participants or runs is shown."""
    pages = table["participant_id"].map(quote) + ".html"
    return list(pages + "#" + table["run"].map(quote) + "_timeline" if "run" in table else pages)


@dataclass(frozen=True)
class Result:
    """One decoder on one task. `path` is that of its `metrics`, within the output folder `root`.

    mean_images : by participant, what maps are drawn on outside MNI space
    """

    root: Path
    path: str
    metrics: dict[str, Any]
    mean_images: dict[str, Path] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        return Path(self.path).name.removesuffix("_metrics.json")

    @property
    def states(self) -> list[str]:
        return self.metrics["states"] or []

    @property
    def conditions(self) -> list[str]:
        return [state for state in self.states if state != REST]

    @property
    def has_rest(self) -> bool:
        return REST in self.states

    @property
    def sample(self) -> str:
        """What is classified. Results from before there were trials do not say."""
        return self.metrics.get("sample", "frame")

    @property
    def is_of_numbers(self) -> bool:
        """Whether a number is predicted for each trial."""
        return "r" in self.metrics or (self.sample == "trial" and not self.states)

    @property
    def kind(self) -> str:
        """Each kind has its own templates. `within` is the group's result on people who were decoded alone."""
        if "people" in self.metrics:
            return "within"
        if self.sample == "trial":
            return "ratings" if self.is_of_numbers else "trials"
        return "frames" if self.states else "trait"

    @property
    def question(self) -> str | None:
        if "sample" not in self.metrics:
            return None
        if self.kind == "trait":
            return f"What is each person's {self.metrics['target']}?"
        if self.is_of_numbers:
            return f"What was each trial's {self.metrics['target']}?"
        return QUESTIONS[self.sample]

    @property
    def main(self) -> MainScore:
        """The main score of a result of the kind `frames`; other kinds have none."""
        return MainScore.of(self.metrics)

    @property
    def score(self) -> str:
        """The column of the main score in the tables of participants and runs."""
        if self.kind == "frames":
            return f"{self.main.prefix}accuracy"
        return "r" if self.is_of_numbers else "balanced_accuracy"

    @property
    def chance(self) -> float:
        """The chance level of the main score, for trials and for people who were decoded alone."""
        return 0 if self.is_of_numbers else self.metrics["balanced_chance"]

    def format(self, score: float | None) -> str:
        return number(score) if self.is_of_numbers else percent(score)

    @property
    def has_details(self) -> bool:
        return bool(self.headline) or self.has("dynamics") or self.has("traits")

    @property
    def headline(self) -> str:
        """The main score alone, if there is one."""
        if self.kind == "frames":
            return f"{self.main.name} {percent(self.main.value)}" if is_known(self.main.value) else ""
        for name, (title, write) in HEADLINES.items():
            if is_known(score := self.metrics.get(name)):
                return f"{title} {write(score)}"
        return ""

    @property
    def explanation(self) -> dict[str, Any]:
        return self.metrics.get("explanation") or {}

    @property
    def title(self) -> str:
        """The name of the decoder that was asked for."""
        return self.metrics.get("title") or DECODERS[self.metrics["decoder"]].title

    @property
    def is_carried_linearly(self) -> bool:
        """Whether the decoder has a neural network, and the rest of it gets most of the result."""
        return self.metrics.get("carried_by") == "linear" and "without_network" in (self.metrics["controls"] or {})

    @property
    def decoder(self) -> str:
        """The name of what carried the result."""
        return self._add_variant("linear sequence model" if self.is_carried_linearly else self.title)

    @property
    def label(self) -> str:
        """The name beside other decoders, whose linear parts may carry them too."""
        return capital(self._add_variant(self.title + " decoder, mostly linear" * self.is_carried_linearly))

    def _add_variant(self, name: str) -> str:
        return f"{name} ({variant})" if (variant := self.metrics.get("variant")) else name

    @property
    def feature(self) -> str:
        return FEATURES[self.metrics["features"]]

    @property
    def unit(self) -> str:
        """What a dot stands for: runs take the place of a lone participant."""
        return "participant" if self.metrics["n_participants"] > 1 else "run"

    @property
    def beats_chance(self) -> bool:
        """Whether the interval over frames or, for other results, the permutation test shows it."""
        return self.main.beats_chance if self.kind == "frames" else shows_effect(self.metrics)

    @property
    def clock_by_order(self) -> float | None:
        """The score of a clock for each order of blocks, where it says more than the single clock's."""
        main = self.main
        return main.clock_by_order if main.best_clock > main.controls["clock"] + SMALLEST_ORDER_GAIN else None

    def has(self, table: str) -> bool:
        return table in self.metrics["tables"]

    def table(self, name: str, *, text: tuple[str, ...] = ()) -> pd.DataFrame:
        return read_tsv(self.root / self.metrics["tables"][name], is_trait=self.kind in ("trait", "ratings"), text=text)

    def files(self, *tables: str) -> list[str]:
        return [self.metrics["tables"][name] for name in tables]
