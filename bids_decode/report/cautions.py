"""What a reader must know before believing a score, in the same words on the console and on the page."""

from typing import Any

from bids_decode.report.wording import count, number, p_value, percent, seconds

SIGNIFICANCE = 0.05
RIVALS = {
    "position": "A trial's place in the run alone gets {} with no brain data. The runs share their order, so condition "
    "and position are one thing here. Test on runs in another order, with --test-filter-file.",
    "duration": "The trials' durations alone get {} with no brain data, so the conditions also differ in how long "
    "they last. Compare conditions of equal duration, with --select.",
    "motion": "Head motion alone gets {} with no brain data, so it may explain this result.",
}
UNEVEN_POSITION = (
    "A trial's place in the run alone gets {} with no brain data, so the conditions also differ in when they come. "
    "Test on runs that spread each condition over their whole length."
)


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
    if not can_test(metrics):
        return False
    return metrics["permutation_p"] < SIGNIFICANCE and metrics["balanced_accuracy"] > metrics["balanced_chance"]


def judge_trials(metrics: dict[str, Any]) -> str:
    if metrics["balanced_accuracy"] is None:
        return "Trials were predicted, but none has a known condition and a model that never saw it."
    test, scores = metrics["permutation"], f"{describe_balanced(metrics)}, and the AUC is {number(metrics['auc'])}"
    if test is None:
        return f"No test was run. Held-out {scores}."
    if test["n_distinct"] * SIGNIFICANCE <= 1:
        return (
            f"This design cannot show whether the conditions differ: its labels can be arranged in only "
            f"{count(test['n_distinct'], 'way')}. It needs more trials, or runs in other orders. Held-out {scores}."
        )
    if not can_test(metrics):
        return (
            f"The test had only {count(test['n_permutations'], 'permutation')}, too few to show whether the "
            f"conditions differ. Raise --permutations. Held-out {scores}."
        )
    verdict = (
        "The conditions can be told apart"
        if tells_apart(metrics)
        else "This does not show that the conditions can be told apart"
    )
    return f"{verdict} ({p_value(test['p'])} by permutation): held-out {scores}."


def describe_transfer(metrics: dict[str, Any]) -> str | None:
    """What a decoder was trained and tested on, where the two differ."""
    select, test_select = metrics.get("select"), metrics.get("test_select")
    if not (test_select or metrics["tested_on_other_runs"]):
        return None
    trained, tested = [], []
    if test_select:
        trained.append(f"events with {' and '.join(select)}" if select else "all events")
        tested.append(f"events with {' and '.join(test_select)}")
    if metrics["tested_on_other_runs"]:
        trained.append("one set of runs")
        tested.append("another set of runs")
    source = "beforehand" if metrics["training"] == "applied" else f"on {' in '.join(trained)}"
    return f"trained {source}, tested on {' in '.join(tested)}"


def list_rivals(metrics: dict[str, Any]) -> list[str]:
    """The nuisances that do about as well as the decoder. They are said before its score."""
    test = metrics.get("permutation")
    is_unshared = test is not None and test.get("n_orders", 0) >= metrics["n_runs"]
    sentences = RIVALS | {"position": UNEVEN_POSITION} if is_unshared else RIVALS
    describe = (lambda r: f"r = {number(r)}") if "r" in metrics else percent
    rivals = [sentences[name].format(describe(metrics["controls"][name])) for name in metrics.get("rivals", ())]
    if metrics.get("motion_is_near"):
        score = percent(metrics["controls"]["motion"])
        rivals.append(f"Head motion alone gets {score} with no brain data, so it may explain this result.")
    for key, name in {"motion_r": "Head motion", "amount_r": "The amount of usable data"}.items():
        if metrics.get(key) and 0 < (metrics.get("spearman_r") or 0) <= metrics[key]:
            size = number(metrics[key])
            rivals.append(f"{name} alone follows {metrics['target']} at |r| = {size}, so it may explain this result.")
    return rivals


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


def judge_group(metrics: dict[str, Any]) -> str:
    """Accuracy cannot truly lie below chance, so the group's test shows only that some people have an effect."""
    n_people, p, own = metrics["n_participants"], metrics["permutation_p"], metrics["significant"]
    scores = (
        f"Mean balanced accuracy is {percent(metrics['balanced_accuracy'])} over {count(n_people, 'participant')} "
        f"(chance {percent(metrics['balanced_chance'])})."
    )
    if own["n_people"]:
        low, high = map(percent, own["interval"])
        scores += (
            f" {own['n_significant']} of {own['n_people']} are significant on their own (95% interval {low} to {high})."
        )
    if p is None:
        return f"No test was run. {scores}"
    if 2**n_people * SIGNIFICANCE > 1 or n_people == 1:
        verdict = (
            "Decoding is above chance in at least some people"
            if tells_apart(metrics)
            else "This does not show decoding above chance"
        )
        return f"{verdict} ({p_value(p)}). {scores}"
    return f"A test across people needs five or more. {scores}"


def judge_ratings(metrics: dict[str, Any]) -> str:
    target, p = metrics["target"], metrics["permutation_p"]
    low, high = map(number, metrics["r_interval"])
    scores = (
        f"Within people and conditions, held-out predictions follow {target} at r = {number(metrics['r'])} "
        f"(95% interval {low} to {high}; {count(metrics['n_trials'], 'trial')})."
    )
    return f"{_judge_target(target, p, (metrics['r'] or 0) > 0)} {scores}"


def judge_groups(metrics: dict[str, Any]) -> str:
    scores = (
        f"In {count(metrics['n_observed'], 'held-out participant')} the AUC is {number(metrics['auc'])}, and balanced "
        f"accuracy is {percent(metrics['balanced_accuracy'])} (chance {percent(metrics['balanced_chance'])})."
    )
    if "sensitivity" in metrics:
        sensitivity, specificity = percent(metrics["sensitivity"]), percent(metrics["specificity"])
        scores += f" For {metrics['positive']}, sensitivity is {sensitivity} and specificity {specificity}."
    return f"{_judge_target(metrics['target'], metrics['permutation_p'], (metrics['auc'] or 0) > 0.5)} {scores}"


def _judge_target(target: str, p: float | None, is_above_chance: bool) -> str:
    if p is None:
        return "No test was run."
    shows = "shows" if p < SIGNIFICANCE and is_above_chance else "does not show"
    return f"This {shows} that {target} can be predicted ({p_value(p)} by permutation)."
