"""The gallery and the notebook players, in real Chromium."""

import base64
import dataclasses
import os
import shutil
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import wandb
from playwright.sync_api import expect, sync_playwright

from support.painted import PaintedEnv, play
from support.runs import command, stored
from wandb_rlvideo import monitor, record
from wandb_rlvideo._viewer.gallery import write_gallery

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or point CHROMIUM at it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, problems = browser.new_page(offline=True), []
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        yield page
        browser.close()
    assert problems == []


@pytest.fixture
def clips(page):
    """Two runs' gallery, opened from the place that it was copied to."""
    for name, key, lengths in (("first", "videos", [64, 160, 96]), (HOSTILE, "eval", [32, 128])):
        with wandb.init(name=name):
            play(record(PaintedEnv(lengths), every_episodes=1, key=key), len(lengths))
    found = stored()
    command("gallery", "--output", "out/my page #1.html")
    shutil.copytree("out", "copy")
    shutil.rmtree("out")
    shutil.rmtree("wandb/rlvideo")
    page.goto(Path("copy/my page #1.html").absolute().as_uri())
    return found


def expect_playing(page, clip, figure="current"):
    expect(page.locator(f"#{figure} figcaption span")).to_have_text(clip.caption)
    page.wait_for_function(
        f"""() => {{
            const video = document.querySelector("#{figure} video");
            return video.currentSrc.includes("{clip.id}") && video.currentTime > 0.2;
        }}"""
    )


def steps_listed(page):
    return [int(text) for text in page.locator("#list .row span:nth-child(2)").all_text_contents()]


def test_clicking_a_point_plays_that_clip(page, clips):
    expect(page.locator("#chart polyline")).to_have_count(2)
    points = page.locator("#chart .point")
    boxes = sorted((point.bounding_box() for point in points.all()), key=lambda box: box["x"])
    by_step = sorted(clips, key=lambda clip: clip.global_step)
    heights = [-box["y"] for box in boxes]
    assert np.corrcoef(heights, [clip.episode_return for clip in by_step])[0, 1] > 0.999
    for box, clip in zip(boxes, by_step, strict=True):
        page.mouse.click(box["x"] + 4, box["y"] + 4)
        expect_playing(page, clip)


def test_filters_sorting_and_names_that_stay_text(page, clips):
    assert steps_listed(page) == [32, 64, 160, 224, 320]
    page.select_option("#sort", "-score")
    assert steps_listed(page) == [224, 160, 320, 64, 32]
    page.select_option("#key", "videos")
    assert steps_listed(page) == [224, 320, 64]
    page.select_option("#run", HOSTILE)
    assert steps_listed(page) == []
    page.select_option("#key", "")
    assert steps_listed(page) == [160, 32]
    expect(page.locator("#current b")).to_have_text(f"{HOSTILE} · eval")
    expect(page.locator("img")).to_have_count(0)


def test_two_clips_side_by_side_in_sync_by_keyboard(page, clips):
    for key in ("Home", "ArrowDown", "c", "ArrowRight"):
        page.keyboard.press(key)
    expect_playing(page, clips[0], "pinned")
    expect_playing(page, clips[1])
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    times = "[...document.querySelectorAll('video')].map((video) => video.currentTime)"
    page.wait_for_function(f"Math.abs({times}.reduce((a, b) => a - b)) <= 0.1")
    page.locator("#seek").fill("4")
    page.wait_for_function(f"{times}.map(Math.round).join() === '2,4'")  # the short one has ended

    page.click("#first-last")
    expect(page.locator("#current figcaption span")).to_have_text(clips[2].caption)


def test_light_and_dark(page, clips):
    backgrounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        backgrounds.append(int(colour[4:].split(",")[0]))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]


def test_two_thousand_clips_load_one_video(page):
    play(record(PaintedEnv([64])))
    returns = [float("nan"), None, *range(1998)]
    clips = [
        dataclasses.replace(
            stored()[0], id=f"{n:022x}", run_id=f"run{n % 5}", global_step=n, episode_return=score
        )
        for n, score in enumerate(returns)
    ]
    write_gallery(clips, Path("gallery.html"))
    videos = set()
    page.on("request", lambda request: request.url.endswith(".mp4") and videos.add(request.url))
    page.goto(Path("gallery.html").absolute().as_uri())
    expect_playing(page, clips[-1])
    expect(page.locator("#chart .point")).to_have_count(1998)
    assert len(videos) == 1


def test_a_notebook_player_plays(page):
    play(record(PaintedEnv([64])))
    page.set_content(stored()[0]._repr_html_())
    page.wait_for_function("document.querySelector('video').currentTime > 0.2")
    assert page.evaluate("document.querySelector('video').videoWidth") == 256


@pytest.mark.parametrize("name", ["ours", "caught.mp4", "converted.gif"])
def test_pure_green_stays_green_in_a_large_picture(page, name):
    green = np.full((800, 1200, 3), (0, 255, 0), np.uint8)
    if name == "ours":
        play(record(PaintedEnv(), frames=lambda observation: green))
    else:
        monitor()
        imageio.mimsave(name, [green, np.where(np.eye(800, 1200)[..., None], 0, green)])
    (clip,) = stored()
    seen = page.evaluate(
        """async (data) => {
            const video = document.createElement("video");
            video.src = `data:video/mp4;base64,${data}`;
            video.muted = true;
            video.loop = true;
            // `play` can resolve before there is a picture to draw.
            const shown = new Promise((resolve) => video.requestVideoFrameCallback(resolve));
            await Promise.all([video.play(), shown]);
            const context = new OffscreenCanvas(1200, 800).getContext("2d");
            context.drawImage(video, 0, 0);
            return [...context.getImageData(1000, 100, 1, 1).data];
        }""",
        base64.b64encode(clip.path.read_bytes()).decode(),
    )
    assert np.abs(np.subtract(seen, (0, 255, 0, 255))).max() <= 4
