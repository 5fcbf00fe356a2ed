"""`gallery --serve`: the gallery's page over a store that is still growing."""

from __future__ import annotations

import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from werkzeug.exceptions import Forbidden, HTTPException, NotFound
from werkzeug.routing import Map, Rule
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response

from .._base import signal_file
from .._store import listing, requests
from .._store.clip import Clip
from .._video import frame_times
from .gallery import Files, file_name, page_data, signals_script
from .pages import render

HOST = "127.0.0.1"
_REST_FACTOR = 10  # so that listing the store takes a tenth of the time, whatever its size
_ROUTES = Map(
    [
        Rule("/", endpoint="page"),
        Rule("/clips.json", endpoint="data"),
        Rule("/clips/<clip_id>/<name>", endpoint="video"),
        Rule("/signals/<clip_id>.js", endpoint="signals"),
        Rule("/film", endpoint="film", methods=["POST"]),
    ]
)
# No other site may show the page in a frame, or load its videos and scripts.
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def listen(directory: Path | None, listener: socket.socket) -> BaseWSGIServer:
    site, port = _Site(directory), listener.getsockname()[1]
    return make_server(HOST, port, site, True, request_handler=_Quiet, fd=listener.fileno())


class _Quiet(WSGIRequestHandler):
    def log_request(self, *arguments: Any) -> None:
        """The page asks every two seconds."""


class _Site:
    """A request never names a file: it gives a clip's id, which we look up."""

    def __init__(self, directory: Path | None) -> None:
        self._directory, self._lock = directory, threading.Lock()
        self._clips: dict[str, Clip] = {}
        self._files: dict[Path, Files] = {}
        self._data: dict[str, object] = {}
        self._json, self._due = "", 0.0

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        request = Request(environ)
        response: Response | HTTPException
        try:
            name, values = _ROUTES.bind_to_environ(environ).match()
            _check_sender(request, name)
            answer: Callable[..., Response] = getattr(self, f"_send_{name}")
            response = answer(request, **values)
            response.headers.update(_HEADERS)
        except HTTPException as error:
            response = error
        return response(environ, start_response)

    def _send_page(self, request: Request) -> Response:
        self._refresh()
        return Response(
            render("gallery.html", data=self._data, is_served=True), mimetype="text/html"
        )

    def _send_data(self, request: Request) -> Response:
        self._refresh()
        (response := Response(self._json, mimetype="application/json")).add_etag()
        return response.make_conditional(request)

    def _send_video(self, request: Request, clip_id: str, name: str) -> Response:
        for is_urgent in (False, True):  # a corrected step renames a file
            with suppress(OSError, KeyError):
                if is_urgent:
                    self._refresh(now=clip_id in self._clips)
                clip = self._clips[clip_id]
                file = _inside_store(clip.path)
                return send_file(file, request.environ, download_name=file_name(clip))
        raise NotFound

    def _send_signals(self, request: Request, clip_id: str) -> Response:
        if (clip := self._clips.get(clip_id)) and not clip.path.exists():
            self._refresh(now=True)
            clip = self._clips.get(clip_id)
        if (
            clip
            and _inside_store(signal_file.path_beside(clip.path))
            and (script := signals_script(clip))
        ):
            return Response(script, mimetype="text/javascript")
        raise NotFound

    def _send_film(self, request: Request) -> Response:
        try:
            text = requests.describe(requests.ask(listing.stores_in_use(self._directory)))
        except OSError as error:
            text = f"The jobs can't be asked: {error}"
        return Response(text, mimetype="text/plain")

    def _refresh(self, *, now: bool = False) -> None:
        with self._lock:
            if now or time.monotonic() > self._due:
                began, clips = time.monotonic(), listing.clips(self._directory)
                self._files = {c.path: _files_of(c, self._files.get(c.path)) for c in clips}
                self._clips = {clip.id: clip for clip in clips}
                is_first, self._data = (
                    not self._data,
                    page_data(clips, lambda c: self._files[c.path]),
                )
                self._json = json.dumps(self._data)
                self._due = began + (0 if is_first else _REST_FACTOR * (time.monotonic() - began))


def _files_of(clip: Clip, earlier: Files | None) -> Files:
    """A later `pull` may bring its signals."""
    times = (earlier and earlier.frame_times) or frame_times.read(clip.path)
    signals = f"signals/{clip.id}.js" if signal_file.path_beside(clip.path).exists() else None
    return Files(f"clips/{clip.id}/{quote(file_name(clip))}", signals, times)


def _inside_store(file: Path) -> Path:
    """A link in a store from elsewhere could lead to any of the user's files."""
    if file.resolve().parent != file.parent.resolve():
        raise Forbidden("That file is a link out of the store.")
    return file


def _check_sender(request: Request, name: str) -> None:
    """Another site can reach this port by a name of its own, or through the user's browser."""
    is_ours = urlsplit(f"//{request.host}").hostname in (HOST, "localhost", "::1")
    is_ours &= request.origin in (None, f"http://{request.host}")
    site = request.headers.get("Sec-Fetch-Site", "none")
    if name == "film":  # a form can't set a header, and another site's script would need our leave
        is_ours &= "X-Gallery" in request.headers
    if not (is_ours and (name == "page" or site in ("none", "same-origin"))):
        raise Forbidden("This gallery answers only its own page, at 127.0.0.1 or localhost.")
