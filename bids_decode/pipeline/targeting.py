"""What --target names: a trait of each person, or a number or a condition of each trial."""

from itertools import islice

from bids_decode.errors import DataError, UsageError, UserError
from bids_decode.inputs.pairing import Index
from bids_decode.inputs.participants import has_column, list_columns, read_column
from bids_decode.settings import Settings
from bids_decode.settings.conflicts import find_conflicts, find_trait_conflicts, refuse
from bids_decode.tables import read_table

MOST_FILES = 50  # of events, in which the column is looked for
MOST_RUNS = 10 * MOST_FILES  # whose events are listed, as many runs may share a file or have none


def resolve_target(settings: Settings, index: Index) -> Settings:
    column = settings.decoding.target
    if column is None or settings.decoding.model:
        return settings
    if has_column(index.datasets, column):
        refuse(find_trait_conflicts(settings.as_options(), settings.changed()))
        groups = {value for value in read_column(index.datasets, column, ()).values() if isinstance(value, str)}
        if len(groups) > 2:
            return _use_only(settings, "linear", f"--target {column} has {len(groups)} groups")
        return settings
    is_numeric = _find_in_events(index, column)
    if settings.decoding.covariates:
        raise UsageError(f"--covariates differ between people, and --target {column} is predicted within them.")
    settings = settings.with_options(target_is_of_events=True)
    if is_numeric:
        settings = settings.with_options(rated=column)
        return _use_only(settings, "trials", f"--target {column} has a number for each trial")
    if settings.labelling.label_column:
        raise UsageError(f"--target {column} holds text, and so names the conditions. Drop --label-column.")
    return settings.with_options(label_column=(column,))


def _find_in_events(index: Index, column: str) -> bool:
    """Whether the column holds numbers, in the first table of events that has a value in it."""
    runs = (run for label in index.participants for run in index.list_runs(label))
    paths = dict.fromkeys(
        run.events[0] for run in islice(runs, MOST_RUNS) if run.events and run.events[0].suffix == ".tsv"
    )
    columns, faults = dict[str, None](), []
    for path in islice(paths, MOST_FILES):
        try:
            table = read_table(path, required=["onset", "duration"])
        except UserError as error:
            faults.append(str(error))  # if another table has the column, this one is reported with its run
            continue
        if table.has(column) and any(table.text(column)):
            return table.holds_numbers(column)
        columns |= dict.fromkeys(filter(None, table.columns))
    traits = ", ".join(list_columns(index.datasets)) or "none"
    raise DataError(
        f"--target {column} names no column with values. The columns of participants.tsv are {traits}, and those of "
        f"the events are {', '.join(columns) or 'none'}. {' '.join(faults[:1])}".rstrip()
    )


def _use_only(settings: Settings, decoder: str, reason: str) -> Settings:
    if "decoder" in settings.given and settings.decoding.decoder != decoder:
        raise UsageError(f"{reason}, which only --decoder {decoder} can predict.")
    settings = settings.with_options(decoder=decoder)
    refuse(find_conflicts(settings.as_options(), settings.changed(), "group"))
    return settings
