"""`wandb-rlvideo pull`: a clip store from what runs hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TypeVar

import click

from .._base import shared_files, signal_file
from .._base.messages import count, describe, one_line, progress_bar, quoted, say
from .._store import successes
from .._store.clip import Clip
from .._store.draft import Draft
from .._store.format import ClipRecord, RunRef
from .._store.store import HELD, LOGGED, WAITING, Entry, Store, remove_files
from .._video import frame_times, repair
from .._wandb.logged_clips import clips_in
from .._wandb.side_files import SideFiles
from .errors import only_writer_of, plain_errors
from .pull_sources import Source, sources

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 8
_MOST_FAILURES = 32  # in a row, after which the server is taken to be down
_DIGEST = re.compile(r"_([0-9a-f]{20})\.\w+$")  # wandb names a media file by its SHA-256


@dataclass(frozen=True)
class _Wanted:
    source: Source
    record: ClipRecord
    video: str | None  # its name among the run's files, if it is there
    side: SideFiles


@click.command()
@click.argument("source")
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The store to make or add to. Default: this directory's.",
)
def pull(source: str, output: Path | None) -> None:
    """Fetch the clips of SOURCE, with their signals and their runs' config, into a clip store.

    SOURCE is ENTITY/PROJECT/RUN_ID, ENTITY/PROJECT/SWEEP_ID, ENTITY/PROJECT or the address of such
    a page. With no network, it is a run's folder, or one with runs beneath it. Running it again
    fetches only what is new.
    """
    store = Store(output.expanduser().absolute()) if output else Store.default()
    failures: list[str] = []
    with plain_errors():
        store.check_writable()
        runs = sources(source)
        store.root.mkdir(parents=True, exist_ok=True)
        with only_writer_of(store):
            known = {entry.clip.id: entry for entry in store.entries((HELD, WAITING, LOGGED))}
            plans = list(_each(partial(_plan, store), runs, "run", _name_run, failures))
            wanted = {each.record.clip.id: each for plan in plans for each in plan}
            there = [each for id_, each in wanted.items() if each.video or id_ in known]
            due = [each for each in there if _is_due(each, known.get(each.record.clip.id))]
            fetched = sum(_each(partial(_fetch, store, known), due, "clip", _name_clip, failures))
    if lacking := len(wanted) - len(there):
        say(
            f"left out {count(lacking, 'clip')} with no video in the run. Its upload may be under "
            "way, or else `wandb-rlvideo sync` on the job's store sends it."
        )
    if wanted:
        had = f" It had {had:,} already." if (had := len(known.keys() & wanted.keys())) else ""
        of_runs = count(sum(map(bool, plans)), "run")
        click.echo(f"Pulled {count(fetched, 'new clip')} of {of_runs} into {store.root}.{had}")
    if failures:
        more = f" So it was with {len(failures) - 1:,} more." if failures[1:] else ""
        raise click.ClickException(
            f"{failures[0]}.{more} What was fetched is kept, and the same command fetches the rest."
        )
    if not wanted:
        raise click.ClickException(
            f"there are no clips in the {count(len(runs), 'run')} of {source}."
        )
    click.echo(f"Watch them with: wandb-rlvideo gallery {quoted(output or store.root)}")


def _each(
    work: Callable[[T], R],
    items: Sequence[T],
    unit: str,
    name: Callable[[T], str],
    failures: list[str],
) -> Iterator[R]:
    """In parallel. Unlike an executor's, these threads don't hold up an exit after Ctrl-C."""

    def attempt(item: T) -> list[R]:
        try:
            return [work(item)]
        except Exception as error:
            failures.append(one_line(f"{name(item)} could not be fetched ({describe(error)})"))
            return []

    if not items:
        return
    with ThreadPool(_THREADS) as pool, progress_bar(f"pulling {unit}s", len(items), unit) as bar:
        in_a_row = 0
        for results in pool.imap(attempt, items):
            yield from results
            bar.update()
            if (in_a_row := 0 if results else in_a_row + 1) == _MOST_FAILURES:
                return


def _name_run(source: Source) -> str:
    return f"run {source.run.path}"


def _name_clip(wanted: _Wanted) -> str:
    return f"{wanted.video} of {_name_run(wanted.source)}"


def _plan(store: Store, source: Source) -> list[_Wanted]:
    """Also writes the run's config and its counts of successes, if it has clips."""
    files, run = source.list_files(), source.run
    side = SideFiles.read(source.fetch_side_files(store.run_folder(run) / f"pulled-{run.digest}"))
    for logged_to in filter(None, (each.record.run for each in side.records.values())):
        run = replace(run, name=run.name or logged_to.name)  # a log lacks the server's choice
    found = _clips(source, files, side)
    if found:
        store.write_config(run, source.read_config())
        if side.successes:
            successes.write(store.successes_file(run), side.successes)
    return [_Wanted(source, record.for_run(run), video, side) for record, video in found]


def _clips(
    source: Source, files: Collection[str], side: SideFiles
) -> list[tuple[ClipRecord, str | None]]:
    """Each with its video. History is slow to read, so we do that only if it may tell more."""
    by_digest = {match[1]: name for name in files if (match := _DIGEST.search(name))}
    sides = side.records.values()
    copies = {each.record.original: each.digest for each in sides if each.digest}
    found = {}
    for each in sides:
        original = each.record.original
        digest = each.digest or (original and copies.get(original)) or original or ""
        found[each.record.clip.id] = each.record, by_digest.get(digest[:20])
    described = {video for _, video in found.values()}
    is_whole = all(each.is_settled for each in sides) and all(
        name in described for name in by_digest.values() if "_summary_" in name
    )
    if not (found and is_whole):
        for clip, video in clips_in(source.read_rows(), source.read_summary()):
            if clip.id not in found:
                found[clip.id] = ClipRecord(clip, None), video if video in files else None
            elif not side.records[clip.id].is_settled:
                record, video = found[clip.id]
                found[clip.id] = (
                    replace(record, clip=_at_step(record.clip, clip.global_step)),
                    video,
                )
    return list(found.values())


def _at_step(clip: Clip, step: int | None) -> Clip:
    """That of its row. If the record has another, the rest of what it says of steps is stale."""
    if step == clip.global_step:
        return clip
    return replace(clip, global_step=step, start_step=None, step_source=None)


def _is_due(wanted: _Wanted, known: Entry | None) -> bool:
    """A clip that was filmed into this store is left as it is, and so is another run's."""
    if known is None:
        return True
    run: RunRef | None = known.record.run
    if not (run and run.log_file is None and run.is_same_run(wanted.record.run) and known.logged):
        return False
    clip = replace(wanted.record.clip, path=known.clip.path, frames=known.clip.frames)
    has_signals = signal_file.path_beside(clip.path).exists()
    # By their text, since a NaN equals nothing.
    return repr(clip) != repr(known.clip) or wanted.side.has_signals(clip.id) > has_signals


def _fetch(store: Store, known: dict[str, Entry], wanted: _Wanted) -> bool:
    """Returns whether the clip is new. One whose record has changed keeps its video."""
    record, earlier = wanted.record, known.get(wanted.record.clip.id)
    with Draft(store, record.clip.id) as draft:
        if earlier:
            draft.fill(earlier.clip.path)
        else:
            _fetch_video(wanted, draft.path)
        if (times := frame_times.read(draft.path)) is None:
            raise ValueError("it is no whole mp4 file")
        signals = wanted.side.signals(draft.id)
        if signals and record.replaced and times.frames != record.clip.frames:
            signals = signal_file.dumps(signal_file.loads(signals).of_frames([]))
        draft.add_signals(signals)
        draft.original, draft.is_replaced = record.original, record.replaced
        frames = record.clip.frames if record.clip.frames and not record.replaced else times.frames
        entry = draft.commit(replace(record.clip, frames=frames), record.run, state=LOGGED)
    if earlier and earlier.clip.path != entry.clip.path:
        remove_files(earlier.clip.path)
    return earlier is None


def _fetch_video(wanted: _Wanted, target: Path) -> None:
    assert wanted.video
    wanted.source.fetch(wanted.video, target)
    digest = _DIGEST.search(wanted.video)
    if digest and not shared_files.sha256(target).startswith(digest[1]):
        raise ValueError("it did not arrive whole")
    if wanted.record.replaced:
        repair.make_playable(target, Path(wanted.video))
