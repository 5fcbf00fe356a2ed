"""Starting a run without ever prompting for a login."""

from __future__ import annotations

import netrc
import os
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from .._clips import runs


def start_run(**options: Any) -> runs.Run:
    """Follow wandb's mode, but go offline where it would ask for an API key."""
    import wandb

    settings = wandb.setup().settings
    if settings.mode == "online" and not _is_logged_in(settings):
        options["mode"] = "offline"
    return wandb.init(**options)


def where_it_went(run: runs.Run) -> str:
    """Call before the run finishes."""
    if runs.is_disabled(run):
        return "W&B is disabled, so nothing was logged."
    if not run.offline:
        return f"See the run at {run.url}"
    folder = shlex.quote(os.path.relpath(Path(run.dir).parent))
    return f"The run is offline. To upload it: wandb login && wandb sync {folder}"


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
