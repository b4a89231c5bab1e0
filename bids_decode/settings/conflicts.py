"""Options that cannot go together. None is ever ignored in silence.

Throughout, `changed` gives the section of each option that the user has changed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from bids_decode.errors import UsageError
from bids_decode.settings.declare import spell
from bids_decode.settings.decoders import DECODERS, DEFAULT_DECODER, Values

# What a model that is applied has settled already.
TRAINING_ONLY = ("fine_tune", "fold", "folds", "test_filter_file", "test_select", "recipe")
FIXED_BY_MODEL = ("target", "covariates", "across_tasks", "atlas", "mask", "template")
NETWORK_FIT = ("sparsity", "smoothness", "fit_baseline")
IMAGE_OPTIONS = ("features", "mask", "mesh", "template_size")
EXCLUSIVE = {
    "within_participant": ("model", "fine_tune", "fold", "group_column", "template_size"),
    "searchlight": ("model", "fine_tune", "fold"),
    "regions": ("model", "fold"),
}
# Of the options for features and networks, those that each kind of features reads.
FEATURE_OPTIONS = {
    "networks": (*IMAGE_OPTIONS, "template", "n_networks", "prune", "network_fit", *NETWORK_FIT),
    "atlas": (*IMAGE_OPTIONS, "atlas"),
    "voxels": IMAGE_OPTIONS,
    "parcels": ("features", "atlas"),
    "clips": ("mask",),
}


def refuse(faults: Iterable[str]) -> None:
    if listed := "\n".join(faults):
        raise UsageError(listed)


def choose_features(values: Values, format: str | None) -> str:
    if DECODERS[values["decoder"] or DEFAULT_DECODER].reads_volumes or values["features"] == "clips":
        return "clips"
    if format == "parcels":
        return "parcels"
    # What differs from one person to the next lies in fine patterns, which networks average away.
    default = "voxels" if values["within_participant"] and not values["template"] else "networks"
    return values["features"] or ("atlas" if values["atlas"] else default)


def find_conflicts(values: Values, changed: Mapping[str, str], level: str) -> Iterator[str]:
    if values["model"]:
        for name, section in changed.items():
            if name in TRAINING_ONLY + FIXED_BY_MODEL or section in ("networks", "sequence", "attention"):
                yield f"{spell(name)} does not go with --model, which is applied as it was trained."
        if "lag" in changed and values["lag"] == "auto":
            yield "--lag auto does not go with --model: it would tune on the people who are scored."
    elif values["decoder"] or not values["fine_tune"]:  # otherwise the decoder is known once the model is read
        yield from _find_decoder_conflicts(values, changed)
        yield from find_feature_conflicts(values, changed, None)
    if values["covariates"] and not values["target"]:
        yield "--covariates needs a --target from participants.tsv."
    if values["features"] == "atlas" and not (values["atlas"] or values["model"] or values["fine_tune"]):
        yield "--features atlas needs --atlas."
    if values["causal"] and values["denoise"] not in (None, "none", "motion"):
        yield f"--denoise {values['denoise']} needs the whole run; with --causal choose none or motion."
    if values["causal"] and values["confound_columns"]:
        yield "--confound-columns does not go with --causal: a stream takes only the six motion parameters."
    for name in ("select", "test_select"):
        wrong = [rule for rule in values[name] if not re.fullmatch(r"[^=!<>]+=[^=].*", rule)]
        yield from (f"{spell(name)} needs COLUMN=PATTERN, such as correct=1, not {rule!r}." for rule in wrong)
    for name, others in EXCLUSIVE.items():
        clashing = [other for other in others if name in changed and other in changed]
        yield from (f"{spell(name)} does not go with {spell(other)}." for other in clashing)
    if values["dry_run"] and values["reports_only"]:
        yield "--dry-run writes nothing, so it cannot go with --reports-only."
    if len(values["mesh"]) not in (0, 2):
        yield "--mesh needs two files: the left hemisphere, then the right."
    if values["device"] and not re.fullmatch(r"cpu|cuda(:\d+)?", values["device"]):
        yield f"--device needs cpu, cuda or cuda:N, not {values['device']!r}."
    if level == "participant" and values["fold"] is not None:
        yield "--fold trains a decoder, which only the group level does."
    if level == "participant" and values["network_fit"] == "joint" and values["stop_after"] != "template":
        yield "--network-fit joint sweeps the whole cohort, which only the group level does."


def _find_decoder_conflicts(values: Values, changed: Mapping[str, str]) -> Iterator[str]:
    decoder = values["decoder"] or DEFAULT_DECODER
    spec = DECODERS[decoder]
    for name, section in changed.items():
        if (section in ("sequence", "attention") or name == "recipe") and name not in spec.options:
            yield f"{spell(name)} has no effect on --decoder {decoder}."
    if values["target"] and spec.sample == "frame" and not spec.predicts_traits:
        able = [name for name, other in DECODERS.items() if other.predicts_traits]
        yield f"--target needs --decoder {' or '.join(able)}."
    if values["fine_tune"] and not spec.is_neural:
        yield f"A {decoder} model cannot be fine-tuned. Train a new one."
    if spec.reads_volumes and values["recipe"] == "paper" and "denoise" in changed and values["denoise"] != "none":
        yield f"--denoise has no effect on the paper's recipe for {decoder}, which reads intensities as they are."
    yield from spec.conflicts(values)


def find_feature_conflicts(values: Values, changed: Mapping[str, str], format: str | None) -> Iterator[str]:
    """More show once the `format` of the data is known."""
    kind = choose_features(values, format)
    unused = {name for name, section in changed.items() if section in ("features", "networks")}
    unused -= set(FEATURE_OPTIONS[kind])
    if kind == "parcels" and values["features"] in ("networks", "voxels"):
        unused.add("features")
    where = {"parcels": "tables of parcels, which are used as they are", "clips": f"--decoder {values['decoder']}"}
    yield from (f"{spell(name)} has no effect on {where.get(kind, f'--features {kind}')}." for name in sorted(unused))
    if values["template"]:
        fixed = ("n_networks", "prune", *(NETWORK_FIT if values["network_fit"] == "group" else ()))
        yield from (
            f"{spell(name)} does not go with --template, which sets the maps." for name in fixed if name in changed
        )
    if format == "parcels" and values["searchlight"]:
        yield "--searchlight needs voxels or vertices, and these data are tables of parcels. Use --regions systems."
    if format == "volume" and values["mesh"]:
        yield "--mesh has no effect on volumes."


def find_trait_conflicts(values: Values, changed: Mapping[str, str]) -> Iterator[str]:
    """Once it is known that the target is a column of participants.tsv."""
    for name, section in changed.items():
        if section == "labelling" or name in ("within_participant", "regions", "searchlight"):
            yield f"{spell(name)} has no effect with --target {values['target']}, which has one value for each person."
    if DECODERS[values["decoder"] or DEFAULT_DECODER].sample == "trial":
        yield f"--target {values['target']} has one value for each person, so it needs another decoder than trials."


def find_rest_conflicts(changed: Mapping[str, str]) -> Iterator[str]:
    """Once it is known that there are only rest runs, and no target."""
    for name, section in changed.items():
        is_of_decoding = section == "decoding" and name not in ("variant", "random_seed", "no_explanation")
        if is_of_decoding or section in ("labelling", "sequence", "attention") or name == "test_filter_file":
            yield f"{spell(name)} has no effect, as there are only rest runs and no --target."
