"""The group's result on people who were decoded alone: their mean score, its test, and that of each region."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from bids_decode.evaluation.group import ALPHA, count_significant
from bids_decode.evaluation.scoring import Tables, is_near
from bids_decode.outputs import names
from bids_decode.outputs.workspace import Slot
from bids_decode.pipeline.analyses.scoring import locate_scores
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.explanations.where import groups_features
from bids_decode.pipeline.group.jobs import Work
from bids_decode.pipeline.group.maps import add_group_maps, explain_missing_maps, find_common_bases
from bids_decode.pipeline.group.people import Group
from bids_decode.resources import using_threads

logger = logging.getLogger(__name__)
REVISION = 1
# What the group's metrics take from its first person's, as all have the same.
SHARED = (
    *("task", "decoder", "title", "sample", "variant", "recipe", "causal", "features", "basis", "template_hash"),
    *("target", "target_of", "covariates", "training", "within", "select", "test_select", "tested_on_other_runs"),
    *("passband", "lag_is_chosen", "model_summary"),
)
# Lists for which the group's metrics hold the union of the people's.
JOINED = ("lags", "trs", "denoising", "trained_tasks", "tested_tasks")
AVERAGED = ("r", "balanced_accuracy", "balanced_chance", "auc", "accuracy", "chance")
COLUMNS = {"balanced_accuracy": ("balanced_accuracy", "balanced_chance", "auc", "n_trials"), "r": ("r", "n_trials")}
FRAME_RIVALS = {"clock_is_near": "A clock that sees only the order of blocks", "motion_is_near": "Head motion alone"}


def pool_people(call: Call, finished: Sequence[Work]) -> list[Slot]:
    """A result of the group for each task and decoder."""
    by_result = defaultdict(list)
    for analysis in (own for work in finished for own in work.analyses if own.settings.decoding.within_participant):
        by_result[analysis.entities["task"], analysis.entities["desc"]].append(analysis)
    groups = [Group(call, own, [locate_scores(analysis).read() for analysis in own]) for own in by_result.values()]
    return list(map(_ensure_result, groups))


@using_threads(1)
def _ensure_result(group: Group) -> Slot:
    store, path = group.call.store, names.place(group.entities, "metrics.json")
    bases = find_common_bases(group)  # even for a current result, as another call may have replaced their files
    upstream = [record["Fingerprint"] for record in group.records] + [basis.hash for basis in bases.values()]
    slot = store.slot(path, REVISION, upstream)
    if store.is_current(slot):
        return slot
    with store.writing(*slot, [store.uri(locate_scores(own).path) for own in group.analyses]) as draft:
        people = _tabulate_people(group)
        tables = {"participants": people} | _add_up_confusion(group) | _test_regions(group)
        maps = add_group_maps(group, bases, draft, tables)
        files = {name: names.place(group.entities, f"{name}.tsv").as_posix() for name in tables}
        for name, table in tables.items():
            draft.add_table(store.root / files[name], table)
        limits = _list_limits(group, tables)
        about = {"notes": limits + _gather_notes(group), "tables": files, "frames": slot.fingerprint}
        draft.record = _describe(group) | _score(group, people) | maps | about | draft.record
    for limit in limits:
        logger.warning("%s: %s", names.join_entities(group.entities), limit)
    return slot


def _describe(group: Group) -> dict[str, Any]:
    records, store = group.records, group.call.store
    described = {key: records[0][key] for key in SHARED}
    described |= {key: sorted({value for record in records for value in record[key]}) for key in JOINED}
    if carriers := [record["carried_by"] for record in records if "carried_by" in record]:
        described["carried_by"] = "network" if 2 * carriers.count("network") > len(records) else "linear"
    return described | {
        "states": records[0]["states"] and group.states,
        "split_by": sorted({record["split_by"] for record in records}),
        "n_permutations": group.call.settings.decoding.permutations,
        "predictions": [path for record in records for path in record["predictions"]],
        "people": [store.relative(locate_scores(own).path) for own in group.analyses],
    }


def _tabulate_people(group: Group) -> pd.DataFrame:
    """A frame decoder is scored among the conditions, where the study has several.

    Someone with one condition then has no score, as telling it from rest is another and easier question.
    """
    is_frames, rows = group.records[0]["sample"] == "frame", []
    has_conditions = is_frames and any(record.get("conditions") for record in group.records)
    for participant_id, record in zip(group.participant_ids, group.records, strict=True):
        among = (record.get("conditions") or {}) if has_conditions else record
        row: dict[str, Any] = {"participant_id": participant_id}
        row |= {key: among.get(key) for key in COLUMNS[group.score]}
        row["permutation_p"] = record.get("permutation_p")
        row |= {key: record[key] for key in ("accuracy", "chance", "n_runs") if key in record}
        rows.append(row)
    return pd.DataFrame(rows)


def _score(group: Group, people: pd.DataFrame) -> dict[str, Any]:
    """Each person counts once, however many trials they have."""
    scored = people.drop(columns="participant_id").astype(float).dropna(subset=group.score)
    means, n_people = scored.mean(), len(scored)
    score, chance = means[group.score], means.get("balanced_chance", 0)
    margin, p = np.nan, means["permutation_p"]
    if n_people > 1:
        margin = scipy.stats.t.ppf(1 - ALPHA / 2, n_people - 1) * scipy.stats.sem(scored[group.score])
        p = group.test(group.find_leads(scored).to_numpy()[:, None]).p[0]
    controls = pd.DataFrame(own.get("balanced_controls") or own["controls"] or {} for own in group.records).mean()
    is_trials = group.records[0]["sample"] == "trial"  # the controls of frames count rest as a state
    return {name: means[name] for name in AVERAGED if name in means} | {
        f"{group.score}_interval": np.clip([score - margin, score + margin], -1 if group.score == "r" else 0, 1),
        "permutation_p": p,
        "significant": vars(count_significant(scored["permutation_p"].to_numpy())),
        "controls": controls.to_dict(),
        "rivals": [name for name, own in controls.items() if is_trials and is_near(own, score, chance)],
        "n_participants": n_people,
        "n_runs": int(scored["n_runs"].sum()),
        "n_trials": int(scored["n_trials"].sum()),
    }


def _add_up_confusion(group: Group) -> Tables:
    rows = group.read_tables("confusion")
    if rows.empty:
        return {}
    return {"confusion": rows.drop(columns="participant_id").groupby(["state", "predicted"], as_index=False).sum()}


def _test_regions(group: Group) -> Tables:
    """Each region is tested among the people who have it. A single person's test is that of their own labels."""
    rows = group.read_tables("regions")
    if rows.empty:
        return {}
    if any(map(groups_features, group.call.settings.decoding.regions)) and not group.shares_features:
        return {"regionscores": rows}
    is_significant = (rows["p_fwe"] < ALPHA).astype("Int64").mask(rows["p_fwe"].isna())
    by_region = rows.assign(is_significant=is_significant).groupby("region", sort=False)
    table = by_region[[name for name in AVERAGED if name in rows]].mean()
    table.insert(0, "n_participants", by_region.size())
    table["n_significant"] = by_region["is_significant"].sum(min_count=1)
    if len(group.records) == 1:
        table = table.assign(t=np.nan).join(by_region[["p", "p_fwe"]].first())
    else:
        leads = rows.assign(lead=group.find_leads(rows))
        leads = leads.pivot(index="participant_id", columns="region", values="lead")[table.index]
        test = group.test(leads.to_numpy(float))
        table = table.assign(t=test.t, p=test.p, p_fwe=test.p_fwe)
    return {"regions": table.reset_index(), "regionscores": rows}


def _list_limits(group: Group, tables: Tables) -> list[str]:
    """What only shows once the people are put together."""
    limits, n_people = explain_missing_maps(group), len(group.records)
    people = dict(zip(group.participant_ids, group.records, strict=True))
    if lacking := [
        name for name, record in people.items() if set(group.states) - set(record["states"] or group.states)
    ]:
        limits.append(f"Not every condition is decoded in {', '.join(lacking)}. Each is held against their own chance.")
    for key, rival in FRAME_RIVALS.items():
        if n_near := sum(bool(record.get(key)) for record in group.records):
            limits.append(f"{rival} does about as well on single frames in {n_near} of {n_people} participant(s).")
    if group.analyses[0].settings.decoding.regions and group.records[0]["sample"] == "trial":
        if "regionscores" not in tables:
            limits.append("No region of --regions lies within anyone's mask. Are they in the space of the runs?")
        elif "regions" not in tables:
            limits.append("Each person has networks of their own, so none is tested across people. Use --template.")
    return limits


def _gather_notes(group: Group) -> list[str]:
    """Each person's notes, with their names unless everyone has the note."""
    owners = defaultdict(list)
    for participant_id, record in zip(group.participant_ids, group.records, strict=True):
        for note in dict.fromkeys(record["notes"]):
            owners[note].append(participant_id)
    return [note if len(own) == len(group.records) else f"{', '.join(own)}: {note}" for note, own in owners.items()]
