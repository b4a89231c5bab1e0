"""The report stage: a page for each summary."""

import logging
from collections.abc import Sequence
from pathlib import Path

from bids_decode.errors import MissingInputError
from bids_decode.outputs import names
from bids_decode.outputs.dataset import check_folders
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.ownership import refuse_strangers
from bids_decode.outputs.store import Store, read_record
from bids_decode.resources import run_jobs
from bids_decode.scratch import providing_scratch
from bids_decode.settings import Settings
from bids_decode.settings.run import Execution
from bids_decode.version import __version__

logger = logging.getLogger(__name__)
REVISION = 1


def _list_pages(labels: Sequence[str], with_group: bool) -> dict[Path, Path]:
    """By their summaries."""
    pages = {names.GROUP_SUMMARY: names.GROUP_PAGE} if with_group else {}
    return pages | {names.participant_summary(label): names.participant_page(label) for label in labels}


def check_paths_are_free(store: Store, labels: Sequence[str], *, with_group: bool, with_quality: bool) -> None:
    """These files have names that a user might choose too, and are written last: refuse before all the work."""
    results = {_record_of(store, summary): [page] for summary, page in _list_pages(labels, with_group).items()}
    if with_group:
        tables = ["runs.tsv", "runs.json", *(["quality.tsv", "quality.json"] if with_quality else [])]
        results[store.root / names.GROUP_SUMMARY] = list(map(names.GROUP_SUMMARY.with_name, tables))
    planned = {path: dict.fromkeys([path, *(store.root / file for file in own)]) for path, own in results.items()}
    refuse_strangers(file for path, files in planned.items() for file in store.find_foreign(path, files)[1])


def write_reports(store: Store, options: Execution, labels: Sequence[str], *, with_group: bool) -> None:
    pages, jobs = _list_pages(labels, with_group), []
    for summary, page in pages.items():
        record = store.intact(store.root / summary)
        if record is None:
            raise MissingInputError(f"{store.root / summary} is missing or damaged. Run once without --reports-only.")
        expected = fingerprint(REVISION, __version__, record["Fingerprint"], options.figures)
        if options.reports_only or not store.current(_record_of(store, summary), expected):
            jobs.append((store, summary, page, expected, options.figures))
    run_jobs(_write_page, jobs, options, title="Reports")
    if pages:
        logger.info("Report: %s", store.root / next(iter(pages.values())))


def rebuild_reports(store: Store, settings: Settings, *, with_group: bool) -> None:
    """From the summaries alone, so the input may be gone."""
    check_folders(store, None)
    asked = [label.removeprefix("sub-") for label in settings.selection.participant_label]
    listed = (read_record(store.root / names.GROUP_SUMMARY) or {}).get("participants")
    found = sorted(path.parent.name.removeprefix("sub-") for path in store.root.glob("sub-*/sub-*_summary.json"))
    with providing_scratch(store.work):
        write_reports(store, settings.execution, asked or listed or found, with_group=with_group or not found)


def _record_of(store: Store, summary: Path) -> Path:
    return store.root / summary.with_name(summary.name.replace("summary", "report"))


def _write_page(store: Store, summary: Path, page: Path, expected: str, figures: str | None) -> None:
    from bids_decode.report.pages import render_page  # plotting is slow to import

    rendered = render_page(store.root, summary, figures=figures)
    with store.writing(_record_of(store, summary), expected, [store.uri(store.root / summary)]) as draft:
        draft.add_bare(store.root / page, rendered.html.encode())
        for name, content in rendered.figures.items():
            draft.add_bare(store.root / summary.parent / "figures" / name, content)


def withdraw_outdated(store: Store, kept: Sequence[str]) -> None:
    """Remove the pages of people outside this call that show predictions which are gone."""
    for path in store.root.glob("sub-*/sub-*_summary.json"):
        if path.parent.name.removeprefix("sub-") not in kept and (record := read_record(path)):
            shown = [store.root / run["predictions"] for run in record["runs"] if run["predictions"]]
            if not all(file.is_file() for file in shown):
                store.remove(_record_of(store, path.relative_to(store.root)))
                store.remove(path)
