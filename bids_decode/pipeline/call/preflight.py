"""Finding and checking a study before anything is computed or written."""

from dataclasses import replace
from pathlib import Path

from bids_decode.errors import OutputError, UsageError, UserError
from bids_decode.events import REST
from bids_decode.files import check_file
from bids_decode.inputs.datasets import find_datasets
from bids_decode.inputs.events import read_label_map
from bids_decode.inputs.pairing import Index
from bids_decode.inputs.problems import Problems
from bids_decode.inputs.selection import choose_participants
from bids_decode.inputs.study import check_study
from bids_decode.outputs import names
from bids_decode.outputs.dataset import check_folders
from bids_decode.outputs.decoder import load_decoder
from bids_decode.outputs.store import Store
from bids_decode.pipeline.adoption import adopt_options, brings_basis, check_fits, prefer
from bids_decode.pipeline.call import dry_run
from bids_decode.pipeline.call.request import Request
from bids_decode.pipeline.context import Context
from bids_decode.pipeline.design.folds import count_folds, name_units
from bids_decode.pipeline.design.tasks import Task, UntrainableError, check_trainable, plan_tasks
from bids_decode.pipeline.features.frozen import check_frozen
from bids_decode.pipeline.features.kinds import check_alignment, choose_kind
from bids_decode.resources import choose_device
from bids_decode.settings import Settings


def check_everything(bids_dir: Path, store: Store, level: str, settings: Settings) -> Request:
    """Raises one error that lists every fault."""
    datasets = find_datasets(bids_dir, settings.selection)
    folder = settings.decoding.model or settings.decoding.fine_tune
    source = load_decoder(folder) if folder else None
    applied = source if settings.decoding.model else None
    settings, problems = adopt_options(settings, source), Problems()
    context, index = Context(settings, store, datasets), Index(datasets)
    label_map = read_label_map(settings.labelling.label_map) or (applied.label_map if applied else {})
    if applied:  # whatever the model knows as a state stays one, be it named like rest or like a response
        known = {
            state.rpartition(":")[2] if applied.options["across_tasks"] else state for state in applied.states or ()
        }
        label_map = {state: state for state in known - {REST}} | label_map
    participants = choose_participants(index, settings.selection.participant_label)
    study = check_study(
        index, participants, settings, label_map=label_map, preference=prefer(settings, source), problems=problems
    )
    if source and brings_basis(settings):  # alone, as the other faults may only follow from this one
        check_fits(source.basis, study, what=f"The model in {source.folder}")
    if settings.execution.dry_run:
        dry_run.print_runs(context, study)
    is_whole, tasks, kind = not problems.errors, [], ""
    with problems.collect():
        check_folders(store, datasets)
    _check_options(settings, problems)
    if study.runs:
        with problems.collect():
            kind = choose_kind(settings, study)[0]
            check_alignment(study, kind, len(study.tasks if level == "group" or source else index.participants))
            if kind == "networks" and not source:
                check_frozen(context, study)
    if is_whole and (applied or level == "group"):
        with problems.collect():
            tasks = plan_tasks(context, study, applied)
    if not applied and not settings.execution.stop_after:
        tasks, left_out = _keep_trainable(context, tasks, problems)
        study = replace(study, left_out=study.left_out | left_out)
    if source and not applied and any(source.folder == store.root / names.model_folder(t.entities) for t in tasks):
        problems.errors.append(
            OutputError(f"Fine-tuning would overwrite {source.folder}. Choose another output folder.")
        )
    problems.raise_any()
    return Request(context, level == "group", study, tasks, source, kind)


def _keep_trainable(context: Context, tasks: list[Task], problems: Problems) -> tuple[list[Task], dict[str, str]]:
    """A task that cannot be trained is a fault if it was asked for or is the last; otherwise it is left out."""
    faults = {}
    for task in tasks:
        try:
            check_trainable(context, task)
            n_folds, asked = count_folds(context, task, *name_units(context, task)), context.settings.decoding.fold or 0
            if asked > n_folds and not context.settings.decoding.fine_tune:
                raise UsageError(f"--fold {asked} does not exist: task {task.name} has {n_folds} folds.")
        except UntrainableError as error:
            faults[task.name] = error
        except UserError as error:
            problems.errors.append(error)
    if len(faults) == len(tasks) or context.settings.selection.task:
        problems.errors += faults.values()
    left_out = {f"task-{name}": str(error).removesuffix(".") for name, error in faults.items()}
    return [task for task in tasks if task.name not in faults], left_out


def _check_options(settings: Settings, problems: Problems) -> None:
    options = settings.features
    named = [Path(value) for value in (options.atlas, options.mask) if value and Path(value).suffix]
    for path in filter(None, [options.template, *options.mesh, *named]):
        with problems.collect():
            check_file(path)
    with problems.collect():
        if settings.execution.device not in (None, "cpu"):
            choose_device(settings.execution)
    with problems.collect():
        if settings.decoding.fine_tune and settings.decoding.decoder in ("linear", "forest"):
            raise UsageError(f"A {settings.decoding.decoder} model cannot be fine-tuned. Train a new one.")
