"""`wandb-rlvideo sync`: uploading the clips that never reached their run."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from .._base import shared_files, signal_file
from .._base.messages import count, describe, quoted
from .._store import successes
from .._store.draft import Draft
from .._store.format import RunRef
from .._store.listing import find_stores
from .._store.pruning import is_pruned, media_name, pruned_entries
from .._store.store import HELD, LOGGED, WAITING, Entry, Store
from .._wandb import runs, server, side_files
from .._wandb.destination import check_key
from .._wandb.publisher import Publisher
from .._wandb.receipts import Receipts
from .._wandb.side_files import SideFiles, SideRecord, SideWriter
from . import plain_videos, sync_plan
from .appending import appending
from .errors import only_writer_of, plain_errors
from .login import is_online, run_options, start_run, where_it_went
from .sync_plan import Upload
from .undrawn import draw_all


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

    DIR is a clip store, by default this directory's, or a folder with stores beneath it, or else
    a folder of plain videos. Clips go to the run that they were recorded in, or to --run; those
    with no run go to a new one. Clips that a job has left as MuJoCo's states are drawn first.
    """
    stores = [Store.default()] if directory is None else find_stores(directory)
    with plain_errors(), ExitStack() as locks:
        check_key(key)
        for store in () if dry_run else stores or [Store.default()]:
            locks.enter_context(only_writer_of(store))
        undrawn = sum(draw_all(store, dry_run=dry_run) for store in stores)
        found = {store: _entries(store) for store in stores}
        if directory and not stores:
            store = Store.default()
            found = {store: plain_videos.adopt(directory, store, key, dry_run=dry_run)}
        everything = sync_plan.by_run(found)
        ended = list(sync_plan.without_live_runs(everything))
        uploads = _plan(ended, run_id, project, entity, again)
        is_all_known = len(ended) == len(everything) and not undrawn
        if is_all_known and not any(u.missing or u.receipts.no_record for u in ended):
            total = sum(len(entries) for entries in found.values())
            click.echo(f"Nothing to send: {count(total, 'clip')} in {directory or stores[0].root}.")
        homes = {entry.clip.id: store for store, entries in found.items() for entry in entries}
        for upload in (upload for upload in uploads if upload.missing):
            where = f"run {upload.run.id}" if upload.run else "a new run"
            amount = count(len(upload.missing), "clip")
            if dry_run:
                lines = (f"  {quoted(e.clip.path)}  {e.clip.caption}" for e in upload.missing)
                click.echo("\n".join([f"Would send {amount} to {where}:", *lines]))
            else:
                click.echo(f"Sent {amount} to {where}. {_send(upload, homes, project, entity)}")
        for upload in (upload for upload in ended if upload.receipts.no_record):
            if not dry_run:
                _send_records(upload)
            assert upload.run
            amount = count(len(upload.receipts.no_record), "clip")
            verb = "Would send" if dry_run else "Sent"
            click.echo(f"{verb} the records of {amount} to run {upload.run.id}.")
        if not dry_run:
            _tidy_up(ended, list(found))
    if undrawn and not dry_run:
        raise click.ClickException(f"{count(undrawn, 'clip')} could not be drawn or sent.")


def _entries(store: Store) -> list[Entry]:
    entries = [*pruned_entries(store), *store.entries((HELD, WAITING, LOGGED))]
    by_id = {entry.clip.id: entry for entry in entries}
    return [by_id[clip_id] for clip_id in sorted(by_id)]


def _plan(
    uploads: list[Upload], run_id: str | None, project: str | None, entity: str | None, again: bool
) -> list[Upload]:
    """Fill in what each run lacks, and leave out the runs that can't be added to yet."""
    online = bool(uploads) and is_online()
    for upload in uploads:
        if upload.run and run_id in (None, upload.run.id):
            upload.run = dataclasses.replace(
                upload.run,
                project=project or upload.run.project,
                entity=entity or upload.run.entity,
            )
        if online:
            upload.ask_server()
        upload.check()
    stays = (u for u in uploads if run_id is None or (u.run and u.run.id == run_id))
    blocked = {id(u) for u in stays if online and not sync_plan.can_be_added_to(u)}
    for upload in uploads if again else ():
        upload.receipts = Receipts(no_row=list(upload.entries))
    if run_id:
        uploads = [sync_plan.redirect(uploads, RunRef(run_id, project=project, entity=entity))]
        if online and not uploads[0].entries:
            uploads[0].ask_server()
    return [upload for upload in uploads if id(upload) not in blocked]


def _send(upload: Upload, homes: dict[str, Store], project: str | None, entity: str | None) -> str:
    from tqdm import tqdm

    if (remote := upload.remote) and upload.receipts.no_file:
        for entry in tqdm(upload.receipts.no_file, "Sending videos", unit="clip"):
            try:
                server.upload(remote, media_name(entry.clip), entry.clip.path.read_bytes())
            except Exception as error:
                message = f"{entry.clip.path} could not be uploaded. {describe(error)}"
                raise click.ClickException(message) from None
        if not upload.receipts.no_row:
            return f"See the run at {remote.url}"
    target, stores = upload.run, set(homes.values())
    # --project, or wandb's own choice of one, may change the path of a job's run.
    own = {(homes[each.clip.id], each.record.run) for each in upload.entries}
    config = {n: v for store, start in own if start for n, v in store.read_config(start).items()}
    table = successes.read({store.successes_file(start) for store, start in own if start})
    with (
        appending(target, remote, upload.logs, "allow", config)
        if target
        else start_run(job_type="videos", project=project, entity=entity)
    ) as run:
        if runs.is_disabled(run):
            raise click.ClickException("W&B is disabled, so nothing was sent. See WANDB_MODE.")
        publisher = Publisher(run, earlier_names={n for log in upload.logs for n in log.names})
        has_no_rows = any(store.step_mark(target).exists() for store in stores) if target else False
        publisher.rows.passes_step = has_no_rows
        publisher.side_files.set_successes(table)
        for store, start in own:
            if start and start.path != (reference := runs.reference(run)).path:
                store.write_config(reference, config)
        oldest_first = sorted(upload.receipts.no_row, key=lambda entry: entry.clip.id)
        for entry in tqdm(oldest_first, "Sending", unit="clip"):
            waiting = _restore(entry, homes[entry.clip.id]) if is_pruned(entry) else entry.release()
            record = dataclasses.replace(waiting.record, commit=not has_no_rows, replaced=False)
            publisher.accept(Entry(record, waiting.file), now=True)
            if not has_no_rows:
                publisher.advance()
        publisher.drain()
        return where_it_went(run, appends=bool(remote or (target and not target.is_job)))


def _send_records(upload: Upload) -> None:
    """Those that a failed upload or a kill has kept from the run, though it has their clips."""
    assert upload.run
    with ExitStack() as stack:
        if upload.remote:
            writer = SideWriter(functools.partial(server.upload, upload.remote))
        else:
            run = stack.enter_context(appending(upload.run, None, upload.logs, "allow"))
            writer = SideWriter(functools.partial(runs.upload, run))
            stack.callback(click.echo, where_it_went(run, appends=True))
        own = (file for log in upload.logs for file in side_files.in_folder(log.folder))
        writer.set_successes(SideFiles.read(own).successes)
        try:
            for entry in upload.receipts.no_record:
                digest = None if entry.record.replaced else shared_files.sha256(entry.clip.path)
                writer.add(SideRecord(entry.record, digest), _signals(entry))
            writer.write(now=True)
        except Exception as error:
            message = f"the records of run {upload.run.id} could not be sent. {describe(error)}"
            raise click.ClickException(message) from None


def _signals(entry: Entry) -> bytes | None:
    if is_pruned(entry):
        return _side_files_in(entry.file.parent).signals(entry.clip.id)
    return signal_file.read_bytes(entry.clip.path)


@functools.lru_cache(1)
def _side_files_in(run_folder: Path) -> SideFiles:
    return SideFiles.read(side_files.in_folder(run_folder))


def _restore(pruned: Entry, store: Store) -> Entry:
    with Draft(store, pruned.clip.id) as draft:
        draft.fill(pruned.clip.path)
        draft.add_signals(_signals(pruned))
        return draft.commit(pruned.clip, pruned.record.run)


def _tidy_up(ended: list[Upload], stores: list[Store]) -> None:
    for upload in ended:
        for entry in upload.receipts.delivered:  # so that `max_disk_mb` may remove it
            if not (entry.record.delivered or is_pruned(entry)):
                entry.mark_delivered()
        for mark in upload.marks:
            with suppress(OSError):
                mark.unlink()
    for store in stores:
        store.drop_stale_unfinished()
