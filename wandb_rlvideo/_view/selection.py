"""Which clips go in a reel or a figure. Whatever is chosen for the user is said."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._base.messages import count, flags, quoted, say
from .._store import listing
from .._store.clip import Clip, step_order

_MOST_LISTED = 20

Runs = Mapping[str, list[Clip]]  # as `listing.by_run` returns them


def of_runs(clips: Sequence[Clip], names: Sequence[str], key: str | None) -> list[list[Clip]]:
    """The clips of one run for each name, under one key. With no name, it is the latest run."""
    chosen: dict[str, list[Clip]] = {}
    for name in names or [""]:
        runs = listing.by_run(_with_key(named(clips, [name] if names else []), key))
        *others, latest = runs
        if others:
            which = " that match" if names or key is not None else ""
            say(
                f"took {_names(runs, [latest])}, the latest of {len(runs)} runs{which}. "
                f"--run chooses another: {_names(runs, others)}."
            )
        chosen[latest] = runs[latest]
    runs = listing.by_run(under_key([clip for run in chosen.values() for clip in run], key))
    return [runs[run] for run in chosen if run in runs]


def named(clips: Sequence[Clip], names: Sequence[str]) -> list[Clip]:
    """Those of all the runs that have one of `names`, if any are given."""
    found = [] if names else list(clips)
    for name in names:
        if not (own := listing.named(clips, name)):
            runs = listing.by_run(clips)
            raise ValueError(f"no run {name!r} has clips here. These do: {_names(runs, [*runs])}.")
        found += own
    return found


def under_key(clips: Sequence[Clip], key: str | None) -> list[Clip]:
    """By default, the main key. Runs that have no clip under it are named."""
    found = _main_key(clips) if key is None else _with_key(clips, key)
    runs, kept = listing.by_run(clips), listing.by_run(found)
    if lacking := [run for run in runs if run not in kept]:
        say(f"left out {_names(runs, lacking)}, with no clip under {quoted(found[0].key)}.")
    return found


def _with_key(clips: Sequence[Clip], key: str | None) -> list[Clip]:
    if key is not None and key not in (keys := {clip.key for clip in clips}):
        listed = shortlist(sorted(map(quoted, keys)))
        raise ValueError(f"no clip has the key {key!r}. The keys are: {listed}.")
    return [clip for clip in clips if key in (None, clip.key)]


def nearest(clips: Sequence[Clip], step: float | None) -> Clip:
    """With no `step` it is the last, unless a whole episode is nearly as late."""
    stepped = [
        (abs(c.global_step - step), c)
        for c in clips
        if step is not None and c.global_step is not None
    ]
    if not stepped:
        return spread(clips, 1)[0]
    return min(reversed(stepped), key=lambda pair: (pair[0], pair[1].partial))[1]


def spread(clips: Sequence[Clip], wanted: int) -> list[Clip]:
    """The first, the last, and those nearest to even steps in between. One alone is the last."""
    ordered = sorted((clip for clip in clips if clip.global_step is not None), key=step_order)
    if len(ordered) < min(wanted, len(clips)):
        ordered = sorted(clips, key=lambda clip: clip.id)
    if len(ordered) <= wanted:
        return ordered
    steps = [clip.global_step for clip in ordered if clip.global_step is not None]
    places = steps if len(steps) == len(ordered) and steps[0] < steps[-1] else range(len(ordered))
    # A whole episode wins only from nearby: under max_frames, all the late clips may be partial.
    reach = (places[-1] - places[0]) / max(wanted - 1, 3)
    free, taken = set(range(len(ordered))), set[int]()

    def take(target: float, latest: bool = False) -> int:
        def cost(index: int) -> tuple[float, ...]:
            place, partial = places[index], ordered[index].partial
            distance = abs(place - target) + partial * reach
            return place in taken, distance, partial, -index if latest else index

        free.remove(index := min(free, key=cost))
        taken.add(places[index])
        return places[index]

    last = take(places[-1], latest=True)
    if wanted > 1:
        first = take(places[0])
        for number in range(1, wanted - 1):
            take(first + (last - first) * number / (wanted - 1))
    return [clip for index, clip in enumerate(ordered) if index not in free]


def _main_key(clips: Sequence[Clip]) -> list[Clip]:
    """Those under the default key if they can show progress, or else under the fullest key."""
    keys: dict[str, list[Clip]] = {}
    for clip in clips:
        keys.setdefault(clip.key, []).append(clip)
    key = max(keys, key=lambda key: (key == "videos" and len(keys[key]) > 1, len(keys[key])))
    if others := [f"{quoted(k)} ({count(len(keys[k]), 'clip')})" for k in keys if k != key]:
        how = "--key" if "key" in flags else "clips(key=)"
        say(f"took the key {quoted(key)}. {how} chooses another: {shortlist(others)}.")
    return keys[key]


def _names(runs: Runs, paths: list[str]) -> str:
    names = [(quoted(path), runs[path][-1].run_name) for path in reversed(paths)]
    return shortlist([f"{path} ({name})" if name else path for path, name in names])


def shortlist(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
