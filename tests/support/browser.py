"""Real browsers, and what they show of a gallery."""

import io
import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from wandb_rlvideo._view.gallery import write_gallery

from .painted import read_stamp

HOSTILE = "</script><img src=x onerror=alert(1)>"
PATIENCE = 20  # seconds
expect.set_options(timeout=1000 * PATIENCE)


@contextmanager
def launched(name):
    """Playwright drives the system's Firefox over WebDriver BiDi, as its "moz-firefox"."""
    variable = os.environ.get(name.upper())
    path = variable or shutil.which(name) or shutil.which(f"{name}-esr")
    assert path, f"install {name}, or point {name.upper()} at it"
    with sync_playwright() as playwright:
        channel = "moz-firefox" if name == "firefox" else None
        yield getattr(playwright, name).launch(executable_path=path, channel=channel)


@contextmanager
def watched_page(browser, server=None, **options):
    """A page that may have no error and no dialog, and may ask only the disk or `server`."""
    page, problems = browser.new_page(**options), []
    allowed = (server, "blob:", "data:") if server else ("file:", "data:")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    page.on("request", lambda r: r.url.startswith(allowed) or problems.append(r.url))
    yield page
    page.close()
    assert problems == []


def visit(page, fragment=""):
    page.goto(f"{Path('gallery.html').absolute().as_uri()}#{fragment}")


def open_gallery(page, clips, fragment=""):
    write_gallery(clips, Path("gallery.html"))
    visit(page, fragment)


def expect_playing(page, clip, figure="current"):
    expect(page.locator(f"#{figure} figcaption span")).to_have_text(clip.caption)
    page.wait_for_function(
        f"""() => {{
            const video = document.querySelector("#{figure} video");
            return video.currentSrc.includes("{clip.id}") && video.currentTime > 0.2;
        }}"""
    )


def pixels(page, box):
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"))


def expect_stamp(page, stamp, figure="current"):
    """The paused video's pixels on the screen say this (episode, step), now or soon."""
    video, deadline = page.locator(f"#{figure} video"), time.monotonic() + PATIENCE
    page.wait_for_function(
        "video => video.paused && !video.seeking && video.readyState >= 2",
        arg=video.element_handle(),
    )
    while (seen := _stamp_in(page, video.bounding_box())) != stamp:
        assert time.monotonic() < deadline, f"#{figure} shows {seen}, and not {stamp}"


def expect_stamps(page, pinned, current):
    expect_stamp(page, pinned, "pinned")
    expect_stamp(page, current)


def _stamp_in(page, box):
    side = min(box["width"], box["height"])  # the picture is a square in the middle
    x, y = box["x"] + (box["width"] - side) / 2, box["y"] + (box["height"] - side) / 2
    return read_stamp(pixels(page, {"x": x, "y": y, "width": side, "height": side}))[1:]


def frame_number(page):
    return int(page.locator("#frame").inner_text().split()[1].replace(",", ""))


def pause_after(page, frame):
    """The page presses the button itself, so that a slow machine can't miss the moment."""
    page.wait_for_function(
        f"""() => document.querySelector("#seek").value > {frame}
            && !document.querySelector("#play").click()"""
    )
    expect(page.locator("#play")).to_have_text("Play")
    return frame_number(page)
