"""The report stage: a page for each summary. A `label` of None stands for the group."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from bids_decode.errors import MissingInputError
from bids_decode.outputs import names
from bids_decode.outputs.dataset import check_folders
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.ownership import refuse_strangers
from bids_decode.outputs.store import Store, read_record
from bids_decode.pipeline.call import Call
from bids_decode.report.folder import find_results
from bids_decode.resources import run_jobs
from bids_decode.scratch import providing_scratch
from bids_decode.settings import Settings
from bids_decode.version import __version__

logger = logging.getLogger(__name__)
REVISION = 6


def choose_variant(root: Path, asked: str | None) -> str | None:
    """The variant in the names of the summaries to show. With none `asked` for and no plain summary, the latest."""
    plain = read_record(root / names.place_overview(None, "summary.json"))
    if asked:
        # Version 0.1.0 gave a variant's summaries the plain names.
        has_own = (root / names.place_overview(None, "summary.json", asked)).is_file()
        return None if plain and not has_own and plain["options"]["variant"] == asked else asked
    paths = sorted(root.glob("group/desc-*_summary.json"), key=lambda path: path.stat().st_mtime)
    latest = read_record(paths[-1]) if paths and not plain else None
    return latest["options"]["variant"] if latest else None


def check_paths_are_free(call: Call) -> None:
    """These files have names that a user might choose too, and are written last: refuse before all the work."""
    store, variant = call.store, call.settings.decoding.variant
    labels = _add_group(list(call.study.tasks), call.at_group)
    results = {names.place_overview(label, "report.json"): [names.place_page(label)] for label in labels}
    if call.at_group:
        tables = ["runs.tsv", "runs.json", *(["quality.tsv", "quality.json"] if call.study.network_runs else [])]
        results[names.place_overview(None, "summary.json", variant)] = [
            names.place_overview(None, name, variant) for name in tables
        ]
    planned = {
        store.root / path: dict.fromkeys(store.root / file for file in [path, *own]) for path, own in results.items()
    }
    refuse_strangers(file for path, files in planned.items() for file in store.find_foreign(path, files)[1])


def _add_group(labels: Sequence[str], with_group: bool) -> list[str | None]:
    return [None, *labels] if with_group else [*labels]


def write_reports(store: Store, settings: Settings, labels: Sequence[str], *, with_group: bool) -> None:
    options, jobs, pages = settings.execution, [], _add_group(labels, with_group)
    # Variants that finish together take turns, so that all pages show the same one.
    with FileLock(store.root / "logs/report.lock") if with_group else contextlib.nullcontext():
        for label in pages:
            summary = store.root / names.place_overview(label, "summary.json", settings.decoding.variant)
            if (record := store.intact(summary)) is None:
                raise MissingInputError(f"{summary} is missing or damaged. Run once without --reports-only.")
            basis = read_record((store.root / record["basis"]).with_suffix(".json")) or {}
            if basis.get("TemplateHash", record["template_hash"]) != record["template_hash"]:
                raise MissingInputError(f"{record['basis']} has been replaced. Run once without --reports-only.")
            path = store.root / names.place_overview(label, "report.json")
            # The group's page also lists the results of other calls.
            listed = [] if label else [result.metrics["Fingerprint"] for result in find_results(store.root)]
            expected = fingerprint(REVISION, __version__, record["Fingerprint"], options.figures, listed)
            if options.reports_only or not store.current(path, expected):
                jobs.append((store, summary, path, names.place_page(label), expected, options.figures))
        run_jobs(_write_page, jobs, options, title="Reports")
    if pages:
        logger.info("Report: %s", store.root / names.place_page(pages[0]))


def rebuild_reports(store: Store, settings: Settings, *, with_group: bool) -> None:
    """From the summaries alone, so the input may be gone."""
    check_folders(store, None)
    asked = [label.removeprefix("sub-") for label in settings.selection.participant_label]
    variant = choose_variant(store.root, settings.decoding.variant)
    listed = (read_record(store.root / names.place_overview(None, "summary.json", variant)) or {}).get("participants")
    found = sorted({path.parent.name.removeprefix("sub-") for path in store.root.glob("sub-*/sub-*_summary.json")})
    if not (listed or found):
        raise MissingInputError(f"{store.root} has no results to show. Run once without --reports-only.")
    with providing_scratch(store.work):
        write_reports(store, settings.with_options(variant=variant), asked or listed or found, with_group=with_group)


def _write_page(store: Store, summary: Path, path: Path, page: Path, expected: str, figures: str | None) -> None:
    from bids_decode.report.pages import render_page  # plotting is slow to import

    rendered = render_page(store.root, summary.relative_to(store.root), figures=figures)
    with store.writing(path, expected, [store.uri(summary)]) as draft:
        draft.add_bare(store.root / page, rendered.html.encode())
        for name, content in rendered.figures.items():
            draft.add_bare(path.parent / "figures" / name, content)
