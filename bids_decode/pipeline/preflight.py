"""Finding and checking a study before anything is computed or written. A dry run refuses all that a call would."""

from dataclasses import replace
from pathlib import Path

from bids_decode.errors import DataError, OutputError, UsageError, UserError
from bids_decode.events import REST
from bids_decode.features.base import check_fits
from bids_decode.features.kinds import KINDS
from bids_decode.files import check_file
from bids_decode.inputs.datasets import find_datasets
from bids_decode.inputs.events import LabelMap, read_label_map
from bids_decode.inputs.pairing import Index
from bids_decode.inputs.problems import Problems, list_reasons
from bids_decode.inputs.selection import choose_participants
from bids_decode.inputs.study import check_study
from bids_decode.outputs import names
from bids_decode.outputs.dataset import check_folders
from bids_decode.outputs.model import StoredModel, open_model
from bids_decode.outputs.store import Store
from bids_decode.outputs.workspace import Workspace
from bids_decode.pipeline.adoption import adopt_options, brings_basis, prefer
from bids_decode.pipeline.analyses.identity import Identities
from bids_decode.pipeline.analyses.planning import draw_folds
from bids_decode.pipeline.call import Call
from bids_decode.pipeline.console import print_runs
from bids_decode.pipeline.explanations.where import check_where
from bids_decode.pipeline.preparation.basis import check_basis, check_basis_files
from bids_decode.pipeline.reports import check_paths_are_free
from bids_decode.pipeline.targeting import resolve_target
from bids_decode.resources import choose_device
from bids_decode.settings import Settings
from bids_decode.settings.conflicts import find_feature_conflicts, find_rest_conflicts
from bids_decode.settings.study import SUBJECT
from bids_decode.targets.base import UntrainableError
from bids_decode.targets.planning import plan_targets

# The options that leave the files that all decoders share as they are.
DECODERS_OWN_SECTIONS = ("sequence", "attention", "execution")
DECODERS_OWN_OPTIONS = ("decoder", "variant", "folds", "fold", "group_column")
EXPLANATION_OPTIONS = ("permutations", "regions", "searchlight", "no_explanation")


def check_everything(bids_dir: Path, output: Store, level: str, settings: Settings) -> Call:
    """Raises one error that lists every fault."""
    datasets, problems = find_datasets(bids_dir, settings.selection), Problems()
    folder = settings.decoding.model or settings.decoding.fine_tune
    source = open_model(folder) if folder else None
    applied = source if settings.decoding.model else None
    index = Index(datasets)
    settings = resolve_target(adopt_options(settings, source), index)
    variant = settings.decoding.variant if _shapes_shared_files(settings, level) else None
    store = Workspace(**vars(output), datasets=datasets, variant=variant)

    participants = choose_participants(index, settings.selection.participant_label)
    label_map, preference = choose_label_map(settings, applied), prefer(settings, source)
    study = check_study(index, participants, settings, label_map=label_map, preference=preference, problems=problems)
    if source and brings_basis(settings):  # alone, as the other faults may only follow from this one
        check_fits(source.basis, study, what=f"The model in {source.folder}")
    if study.is_rest_only and not (settings.decoding.target or applied):
        problems.errors += map(UsageError, find_rest_conflicts(settings.changed()))
    if settings.execution.dry_run:
        print_runs(study, settings.labelling.nominal_lag)

    features = KINDS[settings.choose_features(study.format)](settings, store, study)
    call = Call(settings, store, level == "group", study, features, source)
    with problems.collect():
        check_folders(store, datasets)
    if not settings.decoding.within_participant:
        call = _check_analyses(call, problems, must_decode=True)
    if settings.decoding.within_participant or settings.decoding.searchlight:
        call = _add_parts(call, problems)
    problems.raise_any()
    if settings.execution.dry_run:
        for own in call.parts if settings.decoding.within_participant else [call]:
            check_basis_files(own)
    if source:
        _check_source(call, source)
    if call.is_whole:
        check_paths_are_free(call)
    return call


def _check_analyses(call: Call, problems: Problems, *, must_decode: bool) -> Call:
    """The call with its targets."""
    applied = call.source if call.settings.decoding.model else None
    if not problems.errors and (applied or call.at_group):
        with problems.collect():
            call = replace(call, targets=plan_targets(call.study, call.settings, applied))
    _check_options(call, problems)
    if call.study.runs:
        with problems.collect():
            check_basis(call)
    if call.targets and not call.settings.execution.stop_after:
        call = _keep_trainable(call, problems, must_decode=must_decode)
        with problems.collect():
            check_where(call)
    return call


def _add_parts(call: Call, problems: Problems) -> Call:
    """A person who cannot be decoded alone is left out, unless nobody can."""
    problems.raise_any()
    _check_own_spaces(call)
    parts, left_out, labels = [], dict(call.study.left_out), list(call.study.tasks)
    for label in labels:
        part = _check_analyses(call.for_participant(label, problems), problems, must_decode=len(labels) == 1)
        parts += [part] if part.targets else []
        own = part.study.left_out.items() - call.study.left_out.items()
        left_out |= {f"sub-{label}_{name}": reason for name, reason in sorted(own) if name.startswith("task-")}
    if not parts and not problems.errors:
        raise DataError(f"Nobody can be decoded alone:{list_reasons(left_out)}")
    return replace(call, parts=parts, study=replace(call.study, left_out=left_out))


def _check_own_spaces(call: Call) -> None:
    """One image lies in one brain, so it cannot serve several that are not aligned."""
    if call.study.is_aligned or len(call.study.tasks) < 2:
        return
    options = call.settings.features
    for value in filter(None, [options.atlas, options.mask, *call.settings.decoding.regions]):
        is_image = value.endswith((".nii", ".gii", ".gz"))
        if is_image and SUBJECT not in value:
            raise UsageError(
                f"The images are in {call.study.space_name} space, where brains are not aligned, so {value} cannot "
                f"fit everyone. Give each person a file, with {SUBJECT} in the path for their label."
            )


def _shapes_shared_files(settings: Settings, level: str) -> bool:
    changed = {name for name, section in settings.changed().items() if section not in DECODERS_OWN_SECTIONS}
    if level == "participant":  # there the basis comes from the whole study, whoever is chosen
        changed.discard("participant_label")
    return bool(changed - {*DECODERS_OWN_OPTIONS, *EXPLANATION_OPTIONS} or settings.attention.voxel_size)


def choose_label_map(settings: Settings, applied: StoredModel | None) -> LabelMap:
    given = read_label_map(settings.labelling.label_map)
    if applied is None:
        return given
    # Whatever the model knows as a state stays one, be it named like rest or like a response.
    known = {state.rpartition(":")[2] if applied.options["across_tasks"] else state for state in applied.states or ()}
    return {state: state for state in known - {REST}} | (given or applied.label_map)


def _check_options(call: Call, problems: Problems) -> None:
    settings, options = call.settings, call.settings.features
    conflicts = find_feature_conflicts(settings.as_options(), settings.changed(), call.study.format)
    problems.errors += map(UsageError, conflicts)
    given = [value for value in (options.atlas, options.mask, *settings.decoding.regions) if value]
    if any(SUBJECT in value for value in given) and not settings.decoding.within_participant:
        problems.errors.append(UsageError(f"A path with {SUBJECT} needs --within-participant."))
    label = next(iter(call.study.tasks), "")
    named = [Path(value.replace(SUBJECT, label)) for value in given if Path(value).suffix]
    for path in filter(None, [options.template, *options.mesh, *named]):
        with problems.collect():
            check_file(path)
            _check_is_no_result(path.resolve(), call.store.root)
    with problems.collect():
        if settings.execution.device not in (None, "cpu"):
            choose_device(settings.execution)


def _check_is_no_result(path: Path, root: Path) -> None:
    """A template stays as it is when it is named. Any other result could be replaced by the call that reads it."""
    is_among_results = any(path.is_relative_to(folder) for folder in [root / "group", *root.glob("sub-*")])
    if is_among_results and names.sidecar_of(path).is_file():
        raise OutputError(f"{path} is a result that this call may replace. Copy it out of {root}, and name the copy.")


def _keep_trainable(call: Call, problems: Problems, *, must_decode: bool) -> Call:
    """A task that cannot be trained is left out, or is a fault if --task was given or no other task remains."""
    # Without signatures the folds are provisional. Checksums are not stored while the folders may be wrong.
    store = replace(call.store, is_read_only=call.store.is_read_only or bool(problems.errors))
    identities = Identities(store, call.study, call.source, call.settings.decoding.group_column, {})
    targets, untrainable, left_out = [], [], {}
    for target in call.targets:
        try:
            draw_folds(call, identities, target)
        except UntrainableError as error:
            untrainable.append((target, error))
            continue
        except UserError as error:
            problems.errors.append(error)
        targets.append(target)
    tasks = [target.task for target in targets]
    for target, fault in untrainable:
        is_beside = call.narrow(target).settings != call.settings
        if target.task in tasks:
            index, name = tasks.index(target.task), "Trials" if is_beside else "Single frames"
            is_plain = is_beside and len(set(target.runs[0].labels) - {REST}) < 2  # one condition needs no remark
            notes = [] if is_plain else [f"{name} are not decoded. {fault}"]
            targets[index] = replace(targets[index], notes=targets[index].notes + notes)
        elif not is_beside:
            left_out[f"task-{target.task}"] = str(fault).removesuffix(".")
            problems.errors += [fault] if must_decode and (not targets or call.settings.selection.task) else []
    return replace(call, study=replace(call.study, left_out=call.study.left_out | left_out), targets=targets)


def _check_source(call: Call, source: StoredModel) -> None:
    from bids_decode.decoders.base import model_class

    model, config = model_class(source.options["decoder"]), source.record()["config"]
    for target in (target for target in call.targets if call.narrow(target).source):
        if call.settings.decoding.fine_tune:
            model.check_start(config, target.plan(call.settings, device="cpu"))
            continue
        for tr in {run.timing.tr for run in target.runs}:
            model.check_tr(config, tr)
