"""Each person's finished result on one task with one decoder."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_decode.evaluation.group import GroupTest, flip_signs
from bids_decode.events import order_states
from bids_decode.outputs.store import Record
from bids_decode.outputs.tables import read_tsv
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.call import Call


@dataclass(frozen=True)
class Group:
    """`call` is the whole study's, and `records` are the metrics of the `analyses`."""

    call: Call
    analyses: list[Analysis]
    records: list[Record]

    @property
    def entities(self) -> dict[str, str]:
        return {key: value for key, value in self.analyses[0].entities.items() if key != "sub"}

    @property
    def participant_ids(self) -> list[str]:
        return [f"sub-{analysis.entities['sub']}" for analysis in self.analyses]

    @property
    def states(self) -> list[str]:
        return order_states({state for analysis in self.analyses for state in analysis.target.outputs})

    @property
    def score(self) -> str:
        """The name of each person's main score."""
        return "r" if "r" in self.records[0] else "balanced_accuracy"

    def find_leads(self, table: pd.DataFrame) -> pd.Series:
        """The scores in a table less chance, which for a correlation is zero."""
        return table[self.score] - table.get("balanced_chance", 0)

    @property
    def shares_features(self) -> bool:
        """Networks that each person's own runs gave are numbered alike, but have nothing else in common."""
        return self.analyses[0].basis.kind != "networks" or bool(self.call.settings.features.template)

    def read_tables(self, name: str) -> pd.DataFrame:
        """The rows of everyone who has this table, under their `participant_id`."""
        tables = {
            participant_id: read_tsv(self.call.store.root / record["tables"][name])
            for participant_id, record in zip(self.participant_ids, self.records, strict=True)
            if name in record["tables"]
        }
        return pd.concat(tables, names=["participant_id"]).reset_index(level=0) if tables else pd.DataFrame()

    def test(self, leads: np.ndarray) -> GroupTest:
        """Whether (n_people, n_columns) scores less chance are above zero. Without permutations, every p is NaN."""
        decoding = self.call.settings.decoding
        test = flip_signs(leads, n_permutations=decoding.permutations, seed=decoding.random_seed)
        return test if decoding.permutations else replace(test, p=test.p * np.nan, p_fwe=test.p_fwe * np.nan)
