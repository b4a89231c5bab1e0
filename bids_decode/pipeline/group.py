"""People who are decoded alone: their jobs, and the tests across them."""

import logging
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bids_decode.evaluation.group import ALPHA, GroupTest, count_significant, flip_signs
from bids_decode.evaluation.scoring import Tables, is_near
from bids_decode.events import order_states
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.outputs.store import Draft, Record
from bids_decode.outputs.tables import read_tsv
from bids_decode.outputs.workspace import Slot
from bids_decode.pipeline.analyses.analysis import Analysis
from bids_decode.pipeline.analyses.scoring import locate_scores
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.explanations.patterns import add_patterns, pool_patterns, put_aside
from bids_decode.pipeline.explanations.where import add_searchlight_maps
from bids_decode.pipeline.preparation.basis import ensure_basis
from bids_decode.pipeline.preparation.participants import Participant
from bids_decode.resources import choose_device, count_workers, run_jobs, using_threads
from bids_decode.settings import Settings
from bids_decode.settings.study import SUBJECT
from bids_decode.spaces.volume import VolumeSpace

REVISION = 1
BYTES_PER_VALUE = 8  # of a person's largest image: a few float32 copies of the half that is brain
# What the group's metrics take from its first person's, as all have the same.
SHARED = (
    *("task", "decoder", "title", "sample", "variant", "recipe", "causal", "features", "basis", "template_hash"),
    *("target", "training", "within", "select", "test_select", "trained_tasks", "tested_tasks"),
    *("tested_on_other_runs", "passband", "lag_is_chosen", "model_summary"),
)


@dataclass(frozen=True)
class Work:
    """What the stages of one call have made."""

    call: Call
    basis: Basis
    people: dict[str, Participant]
    analyses: list[Analysis]


def work_on_parts(call: Call, run_stages: Callable[[Call], object]) -> None:
    """Spread people over the CPUs, so that going through them in order then finds everything current."""
    options = call.settings.execution
    sizes = [math.prod(run.header.shape) * len(run.usable) for part in call.parts for run in part.study.runs]
    n_bytes = BYTES_PER_VALUE * max(sizes, default=0)
    is_on_cpu = not (call.settings.decoder.reads_volumes or _may_use_gpu(call.settings))
    if is_on_cpu and count_workers(options, len(call.parts), n_bytes) > 1:
        jobs = [(run_stages, replace(part, settings=part.settings.with_options(nprocs=1))) for part in call.parts]
        run_jobs(_run_quietly, jobs, options, title="Participants", n_bytes=n_bytes)


def _may_use_gpu(settings: Settings) -> bool:
    return (
        bool(settings.decoder.is_neural or settings.decoding.searchlight) and choose_device(settings.execution) != "cpu"
    )


def _run_quietly(run_stages: Callable[[Call], object], part: Call) -> None:
    logging.getLogger("bids_decode").setLevel(logging.ERROR)
    run_stages(part)


def pool_people(call: Call, finished: Sequence[Work]) -> list[Slot]:
    """A result of the group for each task and decoder."""
    by_result = defaultdict(list)
    for analysis in (own for work in finished for own in work.analyses if own.settings.decoding.within_participant):
        by_result[analysis.entities["task"], analysis.entities["desc"]].append(analysis)
    return [
        _Group(call, analyses, [locate_scores(own).read() for own in analyses]).ensure()
        for analyses in by_result.values()
    ]


@dataclass(frozen=True)
class _Group:
    """Each person's analysis of one task, and its metrics."""

    call: Call
    analyses: list[Analysis]
    records: list[Record]

    @property
    def entities(self) -> dict[str, str]:
        return {key: value for key, value in self.analyses[0].entities.items() if key != "sub"}

    @using_threads(1)
    def ensure(self) -> Slot:
        store, path = self.call.store, names.place(self.entities, "metrics.json")
        slot = store.slot(path, REVISION, [record["Fingerprint"] for record in self.records])
        if store.is_current(slot):
            return slot
        with store.writing(*slot, [store.uri(locate_scores(own).path) for own in self.analyses]) as draft:
            scores, tables = self._score()
            scores |= self._add_maps(draft, scores["states"], tables)
            files = {name: names.place(self.entities, f"{name}.tsv") for name in tables}
            for name, table in tables.items():
                draft.add_table(store.root / files[name], table)
            scores |= {"tables": {name: file.as_posix() for name, file in files.items()}, "frames": slot.fingerprint}
            draft.record = {key: self.records[0][key] for key in SHARED} | scores | draft.record
        return slot

    def _test(self, values: np.ndarray) -> GroupTest:
        decoding = self.call.settings.decoding
        test = flip_signs(values, n_permutations=decoding.permutations, seed=decoding.random_seed)
        return test if decoding.permutations else replace(test, p=test.p * np.nan, p_fwe=test.p_fwe * np.nan)

    def _read_tables(self, name: str) -> pd.DataFrame:
        tables = {
            f"sub-{own.entities['sub']}": read_tsv(self.call.store.root / record["tables"][name])
            for own, record in zip(self.analyses, self.records, strict=True)
            if name in record["tables"]
        }
        return pd.concat(tables, names=["participant_id"]).reset_index(level=0) if tables else pd.DataFrame()

    def _score(self) -> tuple[dict[str, Any], Tables]:
        records = self.records
        people = pd.DataFrame(map(self._describe_person, self.analyses, records))
        scored = people.dropna(subset="balanced_accuracy")
        lead, n_people = (scored["balanced_accuracy"] - scored["balanced_chance"]).to_numpy(float), len(scored)
        means = scored.select_dtypes("number").mean()
        margin = stats.t.ppf(0.975, n_people - 1) * stats.sem(scored["balanced_accuracy"]) if n_people > 1 else np.nan
        controls = pd.DataFrame(own.get("balanced_controls") or own["controls"] or {} for own in records).mean()
        is_trials = records[0]["sample"] == "trial"
        scores: dict[str, Any] = {
            name: means.get(name) for name in ("balanced_accuracy", "balanced_chance", "auc", "accuracy", "chance")
        }
        scores |= {
            "balanced_accuracy_interval": (scores["balanced_accuracy"] + np.array([-margin, margin])).clip(0, 1),
            "permutation_p": self._test(lead[:, None]).p[0] if n_people > 1 else means.get("permutation_p"),
            "significant": vars(count_significant(scored["permutation_p"].to_numpy(float))),
            "controls": controls.to_dict(),
            "rivals": [
                name
                for name, own in controls.items()
                if is_trials and is_near(own, means["balanced_accuracy"], means["balanced_chance"])
            ],
            "states": order_states({state for record in records for state in record["states"]}),
            "split_by": sorted({record["split_by"] for record in records}),
            "n_participants": n_people,
            "n_runs": scored["n_runs"].sum(),
            "n_trials": scored["n_trials"].sum(),
            "n_permutations": self.call.settings.decoding.permutations,
            "notes": list(dict.fromkeys(note for record in records for note in record["notes"])),
            "predictions": [path for record in records for path in record["predictions"]],
            "people": [self.call.store.relative(locate_scores(own).path) for own in self.analyses],
        }
        scores |= {
            key: sorted({own for record in records for own in record[key]}) for key in ("lags", "trs", "denoising")
        }
        tables = {"participants": people}
        if not (confusion := self._read_tables("confusion")).empty:
            tables["confusion"] = (
                confusion.drop(columns="participant_id").groupby(["state", "predicted"], as_index=False).sum()
            )
        if not (regions := self._read_tables("regions")).empty:
            tables |= {"regions": self._test_regions(regions), "regionscores": regions}
        return scores, tables

    def _describe_person(self, analysis: Analysis, record: Record) -> dict[str, Any]:
        """A frame decoder is scored among the conditions, where there are several."""
        among = record.get("conditions") or record
        row: dict[str, Any] = {"participant_id": f"sub-{analysis.entities['sub']}"}
        row |= {key: among.get(key) for key in ("balanced_accuracy", "balanced_chance", "auc", "n_trials")}
        return row | {key: record.get(key) for key in ("permutation_p", "accuracy", "chance", "n_runs")}

    def _test_regions(self, rows: pd.DataFrame) -> pd.DataFrame:
        by_region = rows.assign(
            lead=rows["balanced_accuracy"] - rows["balanced_chance"], is_significant=rows["p_fwe"] < ALPHA
        )
        table = by_region.groupby("region", sort=False).agg(
            n_participants=("lead", "size"),
            balanced_accuracy=("balanced_accuracy", "mean"),
            balanced_chance=("balanced_chance", "mean"),
            n_significant=("is_significant", "sum"),
        )
        leads = by_region.pivot(index="participant_id", columns="region", values="lead")[table.index]
        if len(leads) == 1:
            return rows.drop(columns="participant_id")
        test = self._test(leads.to_numpy(float))
        return table.assign(t=test.t, p=test.p, p_fwe=test.p_fwe).reset_index()

    def _find_basis(self, settings: Settings) -> Basis:
        """The whole group's, onto which each person's maps are brought."""
        mask = self.call.settings.features.mask
        common = settings.with_options(mask=None if mask and SUBJECT in mask else mask, within_participant=False)
        kind = settings.choose_features(self.call.study.format)
        return ensure_basis(self.call.with_settings(common.with_options(participant_label=(), features=kind)))

    def _add_maps(self, draft: Draft, states: list[str], tables: Tables) -> dict[str, Any]:
        """Only features and locations that correspond between people are tested across them."""
        first, record, found = self.analyses[0], self.records[0], dict[str, Any]()
        if len(self.analyses) == 1 or not self.call.study.is_aligned:
            return found
        if "patterns" in record["tables"] and first.basis.kind != "networks":
            basis = self._find_basis(first.settings)
            pooled = pool_patterns(first, self._read_patterns(basis, states))
            found["explanation"] = add_patterns(first, self.entities, basis, states, pooled, draft, tables)
            found["explanation"]["n_people"] = len(self.analyses)
            found |= {"basis": self.call.store.relative(basis.path), "template_hash": basis.hash}
        if about := record.get("searchlight"):
            basis = self._find_basis(first.settings.for_voxels())
            lights = [own["searchlight"] for own in self.records if "searchlight" in own]
            with tempfile.TemporaryDirectory(dir=self.call.store.work, ignore_cleanup_errors=True) as folder:
                test = self._test(
                    put_aside(
                        (self._read_maps(basis, own["basis"], own["maps"]["score"])[0] for own in lights), Path(folder)
                    )
                )
            maps = {"score": test.mean, "t": test.t} | (
                {"pfwe": test.p_fwe} if first.settings.decoding.permutations else {}
            )
            entities = {"task": self.entities["task"], "space": basis.space_name}
            found["searchlight"] = {"radius": about["radius"]} | add_searchlight_maps(
                first, draft, basis, entities, maps
            )
        return found

    def _read_maps(self, basis: Basis, own_basis: str, files: Sequence[str]) -> np.ndarray:
        """A person's maps on the group's locations, with NaN outside their own mask."""
        root = self.call.store.root
        own, maps = load_basis(root / own_basis).space, basis.space.read([root / file for file in files], nearest=True)
        if isinstance(own, VolumeSpace) and isinstance(basis.space, VolumeSpace):
            return np.where(basis.space.sampler(own.mask.shape, own.affine, nearest=True)(own.mask), maps, np.nan)
        return maps

    def _read_patterns(self, basis: Basis, states: list[str]) -> Iterator[np.ndarray]:
        """Each person's (n_states, n_features), with NaN for what they lack."""
        root = self.call.store.root
        for record in (own for own in self.records if "patterns" in own["tables"]):
            if basis.names:
                table = read_tsv(root / record["tables"]["patterns"]).pivot(
                    index="state", columns="feature", values="pattern"
                )
                yield table.reindex(index=states, columns=basis.names).to_numpy(float)
            else:
                maps = self._read_maps(basis, record["basis"], record["explanation"]["maps"]["patternmap"]["files"])
                yield pd.DataFrame(maps, index=record["states"]).reindex(states).to_numpy()
