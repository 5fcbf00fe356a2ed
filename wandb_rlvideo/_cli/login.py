"""Starting a run without ever prompting for a login."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .._base.messages import quoted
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
    """wandb decides where it looks for a key. Call before a run is started."""
    import wandb

    settings = wandb.setup().settings
    if settings.mode not in ("online", "shared"):
        return False
    if "prompt" not in inspect.signature(wandb.login).parameters:
        return bool(getattr(settings, "identity_token_file", None) or wandb.api.api_key)
    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise click.ClickException(f"the W&B login can't be used: {error}") from None


def where_it_went(run: runs.Run, *, appends: bool = False) -> str:
    """Call before the run finishes. `appends`: the run existed before."""
    if runs.is_disabled(run):
        return "W&B is disabled, so nothing was logged."
    if not run.offline:
        return f"See the run at {run.url}"
    order = ", after the run's earlier folders" if appends else ""
    command = upload_command(Path(run.dir).parent, appends=appends)
    return f"The run is offline. To upload it{order}: wandb login && {command}"


def upload_command(folder: Path, *, appends: bool) -> str:
    if needs_flag := appends:
        from wandb.cli.cli import sync  # which sets up logging, so a user's job must not come here

        # Later versions have dropped the flag, and go by the run's own `resume=`.
        needs_flag = any(option.name == "append" for option in sync.params)
    path = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return f"wandb sync{' --append' if needs_flag else ''} {quoted(path)}"
