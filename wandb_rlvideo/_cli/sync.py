"""`wandb-rlvideo sync`: uploading the clips that never reached their run."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click

from .._messages import count, describe, say
from .._store import locks
from .._store.format import RunRef
from .._store.store import Entry, Store
from .._wandb import receipts, runs
from .._wandb.destination import check_key
from .._wandb.publisher import Publisher
from . import plain_videos
from .errors import plain_errors
from .login import is_online, run_options, start_run, where_it_went


@dataclass
class _Upload:
    """What one run is to get."""

    run: RunRef | None  # None: a new one
    clips: list[Entry] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)  # their rows are in the run already


@click.command()
@click.argument(
    "directory",
    metavar="[DIR]",
    required=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@run_options
@click.option("--key", default="videos", show_default=True, help="The W&B key for plain videos.")
@click.option("--again", is_flag=True, help="Send the clips that their runs have, too.")
@click.option("--dry-run", is_flag=True, help="List what would be sent, and change nothing.")
def sync(
    directory: Path | None,
    run_id: str | None,
    project: str | None,
    entity: str | None,
    key: str,
    again: bool,
    dry_run: bool,
) -> None:
    """Upload the clips in DIR that never reached their run.

    DIR is a clip store, by default this directory's, or a folder of plain videos. Clips go to the
    run that they were recorded in, or to --run; those with no run go to a new one.
    """
    store = Store.default() if directory is None else Store.find(directory)
    with plain_errors():
        check_key(key)
        if directory and not any(store.record_files()):
            place, store = directory, Store.default()
            entries = plain_videos.adopt(directory, store, key, dry_run=dry_run)
        else:
            place, entries = store.root, store.entries()
    uploads = list(_uploads(store, entries, again))
    if run_id:
        uploads = _redirect(uploads, RunRef(run_id))
    if not uploads:
        click.echo(f"Nothing to send: {count(len(entries), 'clip')} in {place}.")
    for upload in uploads:
        where = f"run {upload.run.id}" if upload.run else "a new run"
        amount = count(len(upload.clips) + len(upload.files), "clip")
        if dry_run:
            click.echo(f"Would send {amount} to {where}:")
            for entry in (*upload.clips, *upload.files):
                click.echo(f"  {shlex.quote(str(entry.clip.path))}  {entry.clip.caption}")
        else:
            with plain_errors():
                click.echo(f"Sent {amount} to {where}. {_send(upload, project, entity)}")
    if not dry_run:
        store.drop_stale_unfinished()


def _uploads(store: Store, entries: list[Entry], again: bool) -> Iterator[_Upload]:
    # A run that was resumed has a reference, and a log file, for each time that it was started.
    by_start: dict[RunRef | None, list[Entry]] = {}
    for entry in entries:
        by_start.setdefault(entry.record.run, []).append(entry)
    by_run: dict[tuple[str | None, str] | None, _Upload] = {}
    for run, group in by_start.items():
        if run and locks.is_alive(store, run):
            say(f"run {run.id} is still going, and logs its own clips.")
            continue
        upload = by_run.setdefault((run.project, run.id) if run else None, _Upload(run))
        upload.clips += [entry for entry in group if again or not entry.logged]
        if run and not again and (logged := [entry for entry in group if entry.logged]):
            missing = _check(run, logged)
            upload.clips += missing.rows
            upload.files += missing.files
    return (upload for upload in by_run.values() if upload.clips or upload.files)


def _check(run: RunRef, logged: list[Entry]) -> receipts.Missing:
    if run.project and not run.offline:
        reason = "wandb is offline"
        if is_online():
            try:
                return receipts.ask_server(run, logged)
            except Exception as error:
                reason = describe(error)
        say(
            f"the server was not asked what run {run.id} has ({reason}), so failed uploads go "
            "unnoticed, and a killed run's last clips may arrive twice. --again sends everything."
        )
    return receipts.ask_log(run, logged)


def _redirect(uploads: list[_Upload], run: RunRef) -> list[_Upload]:
    known = next((p.run for p in uploads if p.run and p.run.id == run.id), run)
    merged = _Upload(known)
    for upload in uploads:
        merged.clips += upload.clips
        (merged.files if upload.run and upload.run.id == run.id else merged.clips).extend(
            upload.files
        )
    return [merged] if uploads else []


def _send(upload: _Upload, project: str | None, entity: str | None) -> str:
    from tqdm import tqdm

    target = upload.run
    options = {"id": target.id, "resume": "allow"} if target else {"job_type": "videos"}
    if target:
        project, entity = project or target.project or None, entity or target.entity or None
    with start_run(project=project, entity=entity, **options) as run:
        if runs.is_disabled(run):
            raise click.ClickException("W&B is disabled, so nothing was sent. See WANDB_MODE.")
        publisher = Publisher(run)
        for entry in upload.files:
            publisher.upload_file(entry.clip)
        for entry in tqdm(sorted(upload.clips, key=lambda e: e.clip.id), "Sending", unit="clip"):
            waiting = entry.release()
            publisher.accept(Entry(dataclasses.replace(waiting.record, commit=True), waiting.file))
            publisher.advance()
        return where_it_went(run, appends=target is not None)
