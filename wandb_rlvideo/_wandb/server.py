"""Asking the W&B server for runs, their rows and their files, through wandb's public API."""

from __future__ import annotations

import inspect
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from .._base.messages import describe
from .._store.format import RunRef

# Of wandb's public API:
RemoteRun = Any
RemoteFile = Any

_MOST_PAGES = 200  # pages go by step, and a script that passes step= may have taken billions
_LEAST_PAGE_STEPS = 1000
_FILES_IN_A_PAGE = 500


def api() -> Any:
    import wandb

    return wandb.Api()


def find_run(run: RunRef) -> RemoteRun:
    """Raises if the server can't be asked, or has no such run."""
    client = api()
    project = run.project or client.settings.get("project") or "uncategorized"
    return client.run("/".join(filter(None, (run.entity, project, run.id))))


def find_runs(client: Any, source: str) -> list[RemoteRun]:
    """`source` is the path of a run, a sweep or a project, or the address of its page."""
    address = urlsplit(source)
    parts = unquote(address.path if address.netloc else source).strip("/ ").split("/")
    if address.netloc and parts[0] == "wandb" and "coreweave" in address.netloc:
        parts = parts[1:]  # that host has W&B's pages beneath this folder
    readers: dict[str, Callable[[str], list[RemoteRun]]] = {
        "run": lambda path: [client.run(path)],
        "sweep": lambda path: list(client.sweep(path).runs),
        "project": lambda path: list(client.runs(path, include_sweeps=False)),
    }
    if len(parts) > 3 and parts[2] in ("runs", "sweeps"):
        kinds, parts = [parts[2].removesuffix("s")], [*parts[:2], parts[3]]
    elif address.netloc or len(parts) == 1:
        kinds, parts = ["project"], parts[:2]
    else:
        kinds = {2: ["project", "run", "sweep"], 3: ["run", "sweep"]}.get(len(parts), [])
    for kind in kinds:
        try:
            return readers[kind]("/".join(parts))
        except Exception as error:  # wandb has no class for "not found" in all its versions
            if not re.search("not find|not found", str(error), re.IGNORECASE):
                raise ValueError(
                    f"the server was asked for {source!r}: {describe(error)}"
                ) from None
    raise ValueError(
        f"{source!r} is no folder, and {client.settings['base_url']} shows this login no "
        f"{' or '.join(kinds) or 'run'} of that name. Give ENTITY/PROJECT/RUN_ID, "
        "ENTITY/PROJECT/SWEEP_ID or ENTITY/PROJECT."
    )


def rows(remote: RemoteRun, names: list[str] | None) -> Iterator[Any]:
    """The whole history, or else the `names` of the rows that have them all."""
    steps = remote.lastHistoryStep + 1
    page = max(_LEAST_PAGE_STEPS, steps // _MOST_PAGES + 1)
    if "use_cache" in inspect.signature(remote.scan_history).parameters:
        # A run's cached history doesn't grow when the run does.
        yield from remote.scan_history(names, page, use_cache=False)
    else:  # older clients ask for one row fewer than a page can hold, and the server then samples
        for first in range(0, steps, page):
            yield from remote.scan_history(names, page + 1, first, first + page)


def files(remote: RemoteRun) -> dict[str, RemoteFile]:
    """Those that have been uploaded."""
    return {file.name: file for file in remote.files(per_page=_FILES_IN_A_PAGE) if file.size}


def download(client: Any, file: RemoteFile, target: Path) -> None:
    """wandb writes a file under the server's name for it, and not all versions check that."""
    if re.search(r"^/|^\w:|(^|[/\\])\.\.([/\\]|$)|^\\", file.name):
        raise ValueError(f"the name {file.name!r} leads out of its folder")
    with tempfile.TemporaryDirectory(prefix="wandb-rlvideo-") as root:
        file.download(root, api=client).close()
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(root, file.name), target)


def upload(remote: RemoteRun, name: str, data: bytes) -> None:
    """That needs no resume."""
    with tempfile.TemporaryDirectory(prefix="wandb-rlvideo-") as root:
        (file := Path(root, name)).parent.mkdir(parents=True)
        file.write_bytes(data)
        remote.upload_file(str(file), root=root)
