"""Starting a run without ever prompting for a login."""

from __future__ import annotations

import netrc
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import click

from .._wandb import runs


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--entity", help="The W&B entity."),
        click.option("--project", help="The W&B project."),
        click.option("--run", "run_id", metavar="ID", help="The run to log to."),
    ):
        command = option(command)
    return command


def start_run(**options: Any) -> runs.Run:
    """Follow wandb's mode, but go offline where it would ask for an API key."""
    import wandb

    if wandb.setup().settings.mode == "online" and not is_online():
        options["mode"] = "offline"
    try:
        return wandb.init(**options)
    except wandb.Error as error:
        raise click.ClickException(f"the W&B run can't be opened: {error}") from None


def is_online() -> bool:
    import wandb

    settings = wandb.setup().settings
    return settings.mode in ("online", "shared") and _is_logged_in(settings)


def where_it_went(run: runs.Run, *, appends: bool = False) -> str:
    """Call before the run finishes. `appends`: the run existed before."""
    if runs.is_disabled(run):
        return "W&B is disabled, so nothing was logged."
    if not run.offline:
        return f"See the run at {run.url}"
    append = " --append" if appends else ""
    folder = shlex.quote(os.path.relpath(Path(run.dir).parent))
    return f"The run is offline. To upload it: wandb login && wandb sync{append} {folder}"


def _is_logged_in(settings: Any) -> bool:
    if settings.api_key or getattr(settings, "identity_token_file", None):
        return True
    for path in (os.environ.get("NETRC"), "~/.netrc", "~/_netrc"):
        try:
            hosts = netrc.netrc(os.path.expanduser(path or "")).hosts
        except (OSError, netrc.NetrcParseError):
            continue
        return urlparse(settings.base_url).netloc in hosts
    return False
