"""What a reader must know before believing a score, in the same words on the console and on the page."""

from typing import Any

from bids_decode.evaluation.scoring import MainScore, is_near
from bids_decode.events import REST
from bids_decode.report.wording import count, join_words, number, p_value, percent, seconds

SIGNIFICANCE = 0.05
RIVALS = {
    "clock": "The runs share their schedule, so the time in the run alone gets {} with no brain data. "
    "This design cannot separate brain from schedule: a decoder could just learn what comes when.",
    "position": "A trial's place in the run alone gets {} with no brain data. The runs share their order, so drift or "
    "fatigue could pass for the conditions. Test on runs in another order, with --test-filter-file.",
    "duration": "The trials' durations alone get {} with no brain data, so the conditions also differ in how long "
    "they last. Compare conditions of equal duration, with --select.",
    "motion": "Head motion alone gets {} with no brain data, so it may explain this result.",
}
UNEVEN_POSITION = (
    "A trial's place in the run alone gets {} with no brain data, so the conditions also differ in when they come. "
    "Test on runs that spread each condition over their whole length."
)
POOLED_POSITION = (
    "A trial's place in the run alone gets {} with no brain data, so the conditions also differ in when they come."
)
NUISANCES = {
    "position": "A trial's place in the run",
    "duration": "A trial's duration",
    "motion": "Head motion",
    "amount": "The amount of usable data",
}
LOWEST_NO_TASK_RECALL = 0.8  # below it, a run that is not listed may well hold no task
FEWEST_TO_FLIP = 5  # people; four have 16 patterns of signs, so no p under 0.05


def describe_balanced(scores: dict[str, Any]) -> str:
    low, high = map(percent, scores["balanced_accuracy_interval"])
    return (
        f"balanced accuracy is {percent(scores['balanced_accuracy'])} over {count(scores['n_trials'], 'trial')} "
        f"(95% interval {low} to {high}; chance {percent(scores['balanced_chance'])})"
    )


def can_test(metrics: dict[str, Any]) -> bool:
    """Whether the trials had a permutation test with enough permutations to reach significance."""
    test = metrics.get("permutation")
    return test is not None and min(test["n_distinct"], test["n_permutations"] + 1) * SIGNIFICANCE > 1


def tells_apart(metrics: dict[str, Any]) -> bool:
    """Whether the permutation test of a trial decoder shows it, and the decoder itself is above chance."""
    return can_test(metrics) and shows_effect(metrics)


def describe_network(metrics: dict[str, Any]) -> str | None:
    """Which part of a decoder with a neural network carries its result, if it has one above chance."""
    main = MainScore.of(metrics)
    if "without_network" not in main.controls or not main.beats_chance:
        return None
    score = f"{main.name} is {percent(main.controls['without_network'])}"
    if metrics["carried_by"] == "network":
        return f"The neural network carries this result: without it, {score}."
    return f"The decoder's linear part carries this result: without its {metrics['title']}, {score}."


def describe_latency(metrics: dict[str, Any]) -> str | None:
    """How soon a real-time decoder follows a change of state."""
    latency = metrics.get("latency")
    if not latency or latency["share_recognised"] is None:
        return None
    if latency["median_seconds"] is None:
        return "In real time, it recognised no change of state."
    return (
        f"In real time, it recognised {percent(latency['share_recognised'])} of the changes of state, "
        f"after a median of {seconds(latency['median_seconds'])}, which includes the delay of the blood response."
    )


def judge_trials(metrics: dict[str, Any]) -> str:
    if metrics["balanced_accuracy"] is None:
        return "Trials were predicted, but none has a known condition and a model that never saw it."
    return f"{judge_test(metrics)} Held-out {describe_balanced(metrics)}, and the AUC is {number(metrics['auc'])}."


def judge_test(metrics: dict[str, Any]) -> str:
    """What the permutation test of scored trials shows."""
    if (test := metrics["permutation"]) is None:
        return "No test was run."
    if test["n_distinct"] * SIGNIFICANCE <= 1:
        return (
            f"This design cannot show whether the conditions differ: its labels can be arranged in only "
            f"{count(test['n_distinct'], 'way')}. It needs more trials, or runs in other orders."
        )
    if not can_test(metrics):
        return (
            f"The test had only {count(test['n_permutations'], 'permutation')}, too few to show whether the "
            "conditions differ. Raise --permutations."
        )
    verdict = "The conditions" if tells_apart(metrics) else "This does not show that the conditions"
    return f"{verdict} can be told apart ({p_value(test['p'])} by permutation)."


def name_tasks(tasks: list[str]) -> str:
    return f"the {join_words(tasks)} task{'s' * (len(tasks) > 1)}"


def describe_transfer(metrics: dict[str, Any]) -> str | None:
    """What a decoder was trained and tested on, where the two differ."""
    select, test_select = metrics.get("select"), metrics.get("test_select")
    if not (test_select or metrics["tested_on_other_runs"]):
        return None
    trained, tested = [], []
    if test_select:
        trained.append(f"events with {' and '.join(select)}" if select else "all events")
        tested.append(f"events with {' and '.join(test_select)}")
    if metrics.get("trained_tasks") != metrics.get("tested_tasks") and metrics["trained_tasks"]:
        trained.append(name_tasks(metrics["trained_tasks"]))
        tested.append(name_tasks(metrics["tested_tasks"]))
    elif metrics["tested_on_other_runs"]:
        trained.append("one set of runs")
        tested.append("another set of runs")
    source = "beforehand" if metrics["training"] == "applied" else f"on {' in '.join(trained)}"
    return f"trained {source}, tested on {' in '.join(tested)}"


def list_rivals(metrics: dict[str, Any]) -> list[str]:
    """The nuisances that do about as well as the decoder. They are said before its score."""
    if metrics.get("n_observed"):
        return [_describe_trait_rival(metrics, name) for name in find_trait_rivals(metrics)]
    scores = {name: metrics["controls"][name] for name in metrics.get("rivals", ())}
    if "r" in metrics:
        return [
            _describe_nuisance(name, metrics["target"], f"r = {number(r)}")
            for name, r in scores.items()
            if metrics["r"] > 0
        ]
    if metrics.get("motion_is_near"):
        scores["motion"] = MainScore.of(metrics).controls["motion"]
    if metrics.get("clock_is_near"):
        scores["clock"] = MainScore.of(metrics).best_clock
    sentences, test = dict(RIVALS), metrics.get("permutation")
    if "people" in metrics:
        sentences["position"] = POOLED_POSITION
    elif scores and test is not None and test["n_orders"] >= metrics["n_runs"]:
        sentences["position"] = UNEVEN_POSITION
    return [sentences[name].format(percent(score)) for name, score in scores.items()]


def _describe_nuisance(nuisance: str, target: str, score: str) -> str:
    return f"{NUISANCES[nuisance]} alone follows {target} at {score}, so it may explain this result."


def list_trait_controls(metrics: dict[str, Any]) -> dict[str, float]:
    """Those that could be scored: by AUC for groups, and by Spearman's r for a number."""
    if "groups" in metrics:
        controls = metrics["trait_controls"]
    else:
        controls = {name: metrics.get(f"{name}_r") for name in ("motion", "amount", "covariates")}
    return {name: score for name, score in controls.items() if score is not None}


def find_trait_rivals(metrics: dict[str, Any]) -> list[str]:
    """A decoder at chance has no result for motion to explain, but its covariates may still be what predicts."""
    score, chance = _find_score(metrics)
    if score is None:
        return []
    return [
        name
        for name, control in list_trait_controls(metrics).items()
        if (is_near(control, score, chance) or control >= score > chance) and (score > chance or name == "covariates")
    ]


def _describe_trait_rival(metrics: dict[str, Any], name: str) -> str:
    target, size = metrics["target"], number(list_trait_controls(metrics)[name])
    if name != "covariates":
        return _describe_nuisance(name, target, f"an AUC of {size}" if "groups" in metrics else f"|r| = {size}")
    score = f"an AUC of {size}" if "groups" in metrics else f"r = {size}"
    return (
        f"The covariates alone ({', '.join(metrics['covariates'])}) predict {target} at {score}, about as well as the "
        f"brain or better. Their part in {target} was removed before training."
    )


def suggest_within(metrics: dict[str, Any]) -> str | None:
    """For trials that were not decoded across people, each of whom has the runs to be decoded alone."""
    if metrics.get("sample") != "trial" or metrics.get("within") or metrics["training"] == "applied":
        return None
    score, chance = _find_score(metrics)
    if score is None or not 2 <= metrics["n_participants"] <= metrics["n_runs"] / 2:
        return None
    low = metrics["r_interval" if "r" in metrics else "balanced_accuracy_interval"][0]
    has_failed = not shows_effect(metrics) if can_test(metrics) else (low or 0) <= chance
    if not has_failed:
        return None
    return (
        "Fine patterns often differ between people, and these have several runs each. "
        "Try --within-participant, which decodes each person alone and then tests the group."
    )


def may_miss_rest(metrics: dict[str, Any]) -> bool:
    """Whether runs without known states were predicted by a model that cannot tell that a run holds no task."""
    if "no_task_recall" not in metrics or len(metrics["predictions"]) <= metrics["n_runs"]:
        return False
    return (metrics["no_task_recall"] or 0) < LOWEST_NO_TASK_RECALL


def list_limits(metrics: dict[str, Any]) -> list[str]:
    """What has kept the score lower than it might be."""
    limits = []
    if (lag := metrics.get("better_lag")) is not None:
        limits.append(
            f"The signals follow the events best at a lag of {seconds(lag)}, and not at the "
            f"{' or '.join(map(seconds, metrics['lags']))} in use. "
            f"Check the onsets and StartTime, or give --lag {lag:g}."
        )
    if band := metrics.get("passband"):
        removed = {}
        if high := band["high_pass"]:
            removed["high-pass"] = f"changes slower than {seconds(1 / high)} a cycle ({high:g} Hz), as long blocks make"
        if low := band["low_pass"]:
            removed["low-pass"] = f"changes faster than {seconds(1 / low)} a cycle ({low:g} Hz), as brief events make"
        kind = "band-pass" if high and low else next(iter(removed))
        limits.append(f"The data came filtered. The {kind} filter has removed {', and '.join(removed.values())}.")
    return limits


def _find_score(metrics: dict[str, Any]) -> tuple[float | None, float]:
    """The main score of a result that has a permutation test, and its chance level."""
    if "groups" in metrics:
        return metrics["auc"], 0.5
    for name in ("r", "spearman_r"):
        if name in metrics:
            return metrics[name], 0
    return metrics["balanced_accuracy"], metrics.get("balanced_chance", 0)


def shows_effect(metrics: dict[str, Any]) -> bool:
    """Whether the permutation test is significant, and the score itself is above chance."""
    (score, chance), p = _find_score(metrics), metrics.get("permutation_p")
    if "n_distinct" in (metrics.get("permutation") or {}) and not can_test(metrics):
        return False
    return p is not None and score is not None and p < SIGNIFICANCE and score > chance


def judge_group(metrics: dict[str, Any]) -> str:
    """Accuracy cannot truly lie below chance, so the group's test shows only that some people have an effect."""
    n_people, p = metrics["n_participants"], metrics["permutation_p"]
    if not n_people:
        return "Nobody has a score."
    if 1 < n_people < FEWEST_TO_FLIP:
        verdict = "A test across people needs five or more."
    elif p is None:
        verdict = "No test was run."
    elif shows_effect(metrics):
        verdict = (
            f"Decoding is above chance in {'at least some people' if n_people > 1 else 'this person'} ({p_value(p)})."
        )
    elif (metrics["n_permutations"] + 1) * SIGNIFICANCE <= 1:
        verdict = "The test had too few permutations to show anything. Raise --permutations."
    else:
        verdict = f"This does not show decoding above chance ({p_value(p)})."
    return f"{verdict} {_describe_group_scores(metrics)}"


def _describe_group_scores(metrics: dict[str, Any]) -> str:
    people, own = count(metrics["n_participants"], "participant"), metrics["significant"]
    mean, over = ("mean ", f" over {people}") if metrics["n_participants"] > 1 else ("", "")
    if "r" in metrics:
        r = f"{'a mean' if mean else 'an'} r of {number(metrics['r'])}"
        scores = f"Held-out predictions follow {metrics['target']} at {r}{over}."
    else:
        score, chance = percent(metrics["balanced_accuracy"]), percent(metrics["balanced_chance"])
        scores = f"{mean}balanced accuracy is {score}{over} (chance {chance}).".capitalize()
    if metrics["sample"] == "frame":
        has_conditions = len(set(metrics["states"]) - {REST}) > 1
        scores += " That is on trials, with rest left out." if has_conditions else " That only tells task from rest."
    if own["n_people"] < 2:
        return scores
    low, high = map(percent, own["interval"])
    return (
        f"{scores} The effect is significant in {own['n_significant']} of {own['n_people']} people "
        f"on their own ({percent(own['share'])}; 95% interval {low} to {high})."
    )


def judge_ratings(metrics: dict[str, Any]) -> str:
    target = metrics["target"]
    low, high = map(number, metrics["r_interval"])
    scores = (
        f"Among one person's trials of one condition, held-out predictions follow {target} "
        f"at r = {number(metrics['r'])} (95% interval {low} to {high}; {count(metrics['n_trials'], 'trial')})."
    )
    return f"{_judge_target(metrics)} {scores}"


def judge_groups(metrics: dict[str, Any]) -> str:
    scores = (
        f"In {count(metrics['n_observed'], 'held-out participant')} the AUC is {number(metrics['auc'])}, and balanced "
        f"accuracy is {percent(metrics['balanced_accuracy'])} (chance {percent(metrics['balanced_chance'])})."
    )
    if "sensitivity" in metrics:
        sensitivity, specificity = percent(metrics["sensitivity"]), percent(metrics["specificity"])
        scores += f" For {metrics['positive']}, sensitivity is {sensitivity} and specificity {specificity}."
    return f"{_judge_target(metrics)} {scores}"


def _judge_target(metrics: dict[str, Any]) -> str:
    if (p := metrics["permutation_p"]) is None:
        return "No test was run."
    shows = "shows" if shows_effect(metrics) else "does not show"
    return f"This {shows} that {metrics['target']} can be predicted ({p_value(p)} by permutation)."
