"""Watching a clip in real browsers: the gallery's players and signals, and a notebook's player."""

import base64
import dataclasses
import http.server
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import (
    HOSTILE,
    expect_playing,
    expect_stamp,
    expect_stamps,
    frame_number,
    open_gallery,
    pause_after,
    pixels,
    visit,
    watched_page,
)
from support.galleries import add_signals, filmed
from support.painted import PaintedEnv, paint, play
from support.runs import stored
from wandb_rlvideo import Recorder, monitor, record
from wandb_rlvideo._view.gallery import file_name, write_gallery

NONE = "\N{EN DASH}"


def seek(page, frame):
    page.locator("#seek:enabled").fill(str(frame))


def expect_readouts(page, *texts):
    expect(page.locator(".signal output")).to_have_text(list(texts))


def cursor_share(page, number=0):
    area, cursor = (page.locator(name).nth(number).bounding_box() for name in (".area", ".cursor"))
    return pytest.approx((cursor["x"] + cursor["width"] / 2 - area["x"]) / area["width"], abs=0.002)


def click_plot(page, share, number=0):
    area = page.locator(".area").nth(number)
    area.click(position={"x": share * area.bounding_box()["width"], "y": 9})


@pytest.mark.parametrize("fps", [29.97, 500])
def test_stepping_shows_each_frame_with_its_number(page, fps):
    open_gallery(page, filmed(300, fps=fps), "frame=248")
    expect(page.locator("#frame")).to_have_text("frame 248 / 300")
    for key, frame in zip("..,><", (249, 250, 249, 259, 249), strict=True):
        page.keyboard.press(key)
        assert frame_number(page) == frame
        expect_stamp(page, (0, frame))
    for frame, button in ((0, "#back"), (300, "#forward")):
        seek(page, frame)
        page.click(button)
        assert frame_number(page) == frame
        expect_stamp(page, (0, frame))


@pytest.mark.parametrize(
    "options",
    [
        "-bf 3",
        "-bf 3 -use_editlist 0",
        "-bf 3 -g 4 -movflags frag_keyframe+empty_moov",
        "-vf settb=1/900,setpts=N*N*30 -fps_mode passthrough -enc_time_base 1:90000",
        "-f lavfi -i anullsrc -t 3",
        "-output_ts_offset 0.5",
    ],
    ids=["reordered", "no edit list", "fragments", "uneven rate", "longer sound", "late start"],
)
@pytest.mark.also_in_firefox
def test_frames_are_exact_in_other_encoders_videos(page, options):
    (ours,) = filmed(9)
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-r", "7", "-i", ours.path]
    subprocess.run([*ffmpeg, *options.split(), "theirs.mp4"], check=True)
    open_gallery(page, [dataclasses.replace(ours, path=Path("theirs.mp4"), frames=None)], "frame=0")
    expect(page.locator("#frame")).to_have_text("frame 0 / 9")
    for frame in (0, 1, 5, 8, 9):
        seek(page, frame)
        expect_stamp(page, (0, frame))


@contextmanager
def whole_files_server(before_video=lambda: None):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(".mp4"):
                before_video()
            super().do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_link_waits_for_its_frame_on_a_slow_server_that_sends_only_whole_files(browser):
    (clip,), turns = filmed(300), threading.Event()
    add_signals(clip, {"reward": range(300)})
    write_gallery([clip], Path("index.html"))
    with whole_files_server(turns.wait) as address, watched_page(browser, address) as page:
        try:
            page.goto(f"{address}#frame=270", wait_until="domcontentloaded")
            expect(page.locator("#current .wait")).to_be_visible()
            expect(page.locator(".signal output")).to_be_hidden()
        finally:
            turns.set()
        expect(page.locator("#current .wait")).to_be_hidden()
        expect_stamp(page, (0, 270))
        expect_readouts(page, "269")


@pytest.mark.parametrize("is_cut_first", [True, False])
@pytest.mark.also_in_firefox
def test_a_link_into_a_file_that_was_cut_short_shows_an_error(page, is_cut_first):
    (clip,) = filmed(300)
    for step in (True, False):
        if step == is_cut_first:
            os.truncate(clip.path, clip.path.stat().st_size // 2)  # and its hard link with it
        else:
            write_gallery([clip], Path("gallery.html"))
    visit(page, f"{clip.id}&frame=270")
    expect(page.locator("#current .problem")).to_contain_text("missing or damaged")


def test_after_a_clips_end_its_address_and_later_clicks_play(page):
    long, short = filmed(300, 30)
    open_gallery(page, [long, short])
    expect(page.locator("#play")).to_have_text("Replay")
    assert "frame" not in page.evaluate("location.hash")
    page.reload()
    expect_playing(page, short)
    visit(page, f"{short.id}&frame=8")
    expect_stamp(page, (1, 8))
    page.click(f"#clip-{long.id}")
    expect_playing(page, long)


def test_space_pauses_after_a_click_on_a_button(page):
    open_gallery(page, filmed(900))
    expect(page.locator("#play")).to_have_text("Pause")
    page.click("#pin")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    expect(page.locator("#pinned")).to_be_visible()


def test_only_a_sideways_swipe_on_a_plot_seeks(page):
    (clip,) = filmed(100)
    add_signals(clip, {"reward": range(100)})
    open_gallery(page, [clip], "frame=3")
    swipe = """(area, [dx, dy]) => {
        area.setPointerCapture = area.hasPointerCapture = () => true;  // as for a real finger
        const {x, y, width} = area.getBoundingClientRect();
        for (const [type, share] of [["pointerdown", 0], ["pointermove", 1]]) {
            const place = {clientX: x + width / 2 + share * dx, clientY: y + 20 + share * dy};
            area.dispatchEvent(new PointerEvent(type, {pointerType: "touch", ...place}));
        }
    }"""
    page.locator(".area").evaluate(swipe, [3, -15])
    assert frame_number(page) == 3
    page.locator(".area").evaluate(swipe, [30, 2])
    assert frame_number(page) > 50


def test_close_numbers_are_told_apart_and_a_nan_reward_is_marked(page):
    (clip,) = filmed(4)
    wide = [5000.001, 5000.004, 1, 2, 3]
    add_signals(
        clip, {"reward": [1, np.nan, 1, 1], "q": [[100.1, 100.4, 100.2]] * 4, "w": [wide] * 4}
    )
    open_gallery(page, [clip], "frame=2")
    expect_readouts(page, "NaN", "100.1 100.4 100.2", "highest [1] 5,000.004")
    assert page.locator("path.nan").get_attribute("d").count("M") == 1


def test_clips_of_several_episodes_and_strides_keep_to_one_step(page):
    for stride in (4, 1):
        play(record(PaintedEnv([21]), episodes=5, frame_stride=stride), 5)
    coarse, fine = stored()
    open_gallery(page, [coarse, fine], f"clip={fine.id}&compare={coarse.id}&frame=0")
    for episode, step in [(1, 0), (3, 21), (4, 0), (4, 12)]:
        seek(page, 22 * episode + step)
        expect_stamps(page, (episode, step), (episode, step))
        expect(page.locator(".axis output")).to_have_text([f"step {21 * episode + step}"] * 2)


def test_a_comparison_shows_every_frame_where_episodes_end_at_other_steps(page):
    for length in (2, 3):
        play(record(PaintedEnv([length]), episodes=2), 2)
    left, right = stored()
    open_gallery(page, [left, right], f"clip={right.id}&compare={left.id}&frame=2")
    for stamps in [((0, 2), (0, 2)), ((1, 0), (0, 2)), ((1, 1), (0, 3)), ((1, 1), (1, 0))]:
        expect_stamps(page, *stamps)
        page.keyboard.press(".")


def test_signals_that_are_tied_to_no_frame_are_plotted_without_a_cursor(page):
    (clip,) = filmed(4)
    add_signals(clip, {"reward": range(4)}, [], [])
    open_gallery(page, [clip], "frame=2")
    click_plot(page, 0.9)
    expect(page.locator(".cursor")).to_be_hidden()
    assert frame_number(page) == 2


def test_the_last_frame_is_held_and_the_next_clip_plays(page):
    long, short = filmed(300, 12)
    open_gallery(page, [long, short])
    expect(page.locator("#play")).to_have_text("Replay")
    assert frame_number(page) == 12
    expect_stamp(page, (1, 12))
    page.keyboard.press("ArrowUp")
    expect_playing(page, long)


@pytest.mark.parametrize("other_fps", [16, 5])
def test_a_comparison_pauses_on_one_frame(page, other_fps):
    (left,), (right,) = filmed(700, fps=other_fps), filmed(760, fps=16)  # 11 s to pause in
    open_gallery(page, [left, right], f"clip={right.id}&compare={left.id}&speed=4")
    for after in (30, 150):
        frame = pause_after(page, after)
        expect_stamps(page, (0, frame), (0, frame))
        page.keyboard.press("Space")
        expect(page.locator(".screen canvas:visible")).to_have_count(0)  # nothing covers the videos
    seek(page, 690)
    expect(page.locator("#play")).to_have_text("Replay")
    expect_stamps(page, (0, 700), (0, 760))


def test_a_paused_frame_stays_when_a_comparison_begins_changes_or_ends(page):
    open_gallery(page, filmed(50, 60), "frame=41")
    for key, episode in (("c", 1), ("ArrowUp", 0)):
        page.keyboard.press(key)
        expect(page.locator("#current output")).to_have_text("frame 41")
        expect_stamps(page, (1, 41), (episode, 41))
    page.keyboard.press("c")
    expect_stamp(page, (0, 41))


def test_clips_of_different_strides_keep_to_one_step(page):
    play(record(PaintedEnv([40]), frame_stride=4))
    (coarse,), (fine,) = stored(), filmed(40)
    add_signals(coarse, {"reward": np.ones(40)}, range(0, 41, 4))
    add_signals(fine, {"reward": np.ones(40)})
    open_gallery(page, [coarse, fine], f"clip={coarse.id}&frame=3")
    expect_readouts(page, "4")
    page.keyboard.press("c")
    page.click(f"#clip-{fine.id}")
    expect_readouts(page, "4", "1")
    expect_stamps(page, (0, 12), (0, 12))
    click_plot(page, 0.5)
    expect_stamps(page, (0, 20), (0, 20))


def test_missing_files_are_named_and_the_other_player_goes_on(page):
    gone_before, gone_after, whole = clips = filmed(5, 5, 300)
    add_signals(whole, {"reward": range(300)})
    gone_before.path.unlink()
    folder = write_gallery(clips, Path("gallery.html"))
    for name in (file_name(gone_after), f"clip-{whole.id}.js"):
        (folder / name).unlink()
    for gone in (gone_before, gone_after):
        visit(page, f"clip={whole.id}&compare={gone.id}")
        expect(page.locator("#pinned .problem")).to_have_text(
            f"The video is missing or damaged: gallery_files/{file_name(gone)}"
        )
        expect(page.locator("#signals")).to_contain_text(f"gallery_files/clip-{whole.id}.js")
        expect_playing(page, whole)


def test_full_screen(page):
    open_gallery(page, filmed(5))
    page.keyboard.press("f")
    page.wait_for_function("document.fullscreenElement?.querySelector('video')")
    page.click("#full-screen")
    page.wait_for_function("!document.fullscreenElement")


def test_the_cursor_follows_the_video_and_a_click_seeks(page):
    (clip,) = filmed(200, fps=8)  # so that it still plays when a slow machine looks
    steps = np.arange(200)
    policy = np.stack([steps / 200, 1 - steps / 200], axis=1)
    add_signals(clip, {"reward": steps + 0.5, HOSTILE: steps + 50_000_001, "policy": policy})
    open_gallery(page, [clip])
    page.wait_for_function(
        """() => !document.querySelector("#current video").paused
            && document.querySelector(".cursor")?.offsetLeft > 20"""
    )
    frame = pause_after(page, 0)
    expect_stamp(page, (0, frame))
    assert cursor_share(page) == frame / 200

    click_plot(page, 0.75, number=2)
    expect_stamp(page, (0, 150))
    assert cursor_share(page) == 0.75
    expect(page.locator(".signal h3")).to_have_text(["reward", HOSTILE, "policy"])
    expect_readouts(page, "149.5", "50,000,151", "0.75 0.25")
    seek(page, 0)
    expect_readouts(page, NONE, "50,000,001", "0 1")
    seek(page, 200)
    expect_readouts(page, "199.5", NONE, NONE)


@pytest.mark.parametrize(
    ("positions", "steps", "rewards"),
    [
        ([0, 2, 4, 5], [0, 2, 4, -1], [NONE, "3", "12", "16"]),
        ([0, 0.5, 1, 1.5], [0, 0, 1, 1], [NONE, NONE, "1", NONE]),
        ([0, 1, 1, 2], [0, -1, 1, 2], [NONE, "1", NONE, "2"]),
        ([0, 1, 2, 4], [0, 1, 2, 4], [NONE, "1", "2", "12"]),
    ],
    ids=["stride", "substeps", "two episodes", "no final picture"],
)
def test_readouts_where_frames_are_not_steps(page, positions, steps, rewards):
    (clip,) = filmed(3)
    add_signals(clip, {"reward": [1, 2, 4, 8, 16], "value": range(5)}, positions, steps)
    open_gallery(page, [clip], "frame=0")
    for frame, position in enumerate(positions):
        nudge = 0.01 if frame == 0 or positions[frame - 1] == position else -0.01
        click_plot(page, position / 5 + nudge)
        expect_readouts(page, rewards[frame], NONE if steps[frame] < 0 else str(steps[frame]))
        assert (frame_number(page), cursor_share(page)) == (frame, position / 5)


def test_a_recording_of_two_episodes_that_have_no_final_picture(page):
    with Recorder(episodes=2) as recorder:
        for n in range(4):
            recorder.annotate(value=10 * n)
            recorder.add(paint(0, n // 2, n % 2), n + 1, n % 2)
    open_gallery(page, stored(), "frame=0")
    for frame, reward in enumerate([NONE, "1", NONE, "3"]):
        seek(page, frame)
        expect_readouts(page, reward, str(10 * frame))
        expect_stamp(page, divmod(frame, 2))


def test_a_spike_a_lone_value_and_an_infinity_show_among_many_steps(page):
    (clip,) = filmed(4)
    spike, (lone, infinite) = np.zeros(100_000), np.full((2, 100_000), np.nan)
    spike[-1], lone[30_001], infinite[60_001] = 1, 7, np.inf
    by_name = {"reward": spike, "lone": lone, "infinite": infinite}
    add_signals(clip, by_name, [0, 25_000, 50_000, 75_000, 99_999])
    open_gallery(page, [clip], "frame=0")
    expect(page.locator(".area")).to_have_count(3)
    for area, share in zip(page.locator(".area").all(), (1, 0.3, 0.6), strict=True):
        box = area.bounding_box()
        seen = pixels(page, box | {"width": box["width"] + 4, "height": 0.6 * box["height"]})
        coloured = np.flatnonzero((np.ptp(seen, axis=2) > 60).any(axis=0))
        assert 0 < len(coloured) < 10
        assert coloured.mean() / box["width"] == pytest.approx(share, abs=0.01)


def test_compared_signals_share_a_scale_and_a_clip_may_have_none(page):
    short, long, plain, empty = clips = filmed(4, 8, 8, 1)
    add_signals(short, {"reward": [1, 2, 3, 4]})
    add_signals(long, {"reward": range(10, 90, 10), "q": np.eye(8, 256)})
    add_signals(empty, {"reward": []}, [0], [-1])
    open_gallery(page, clips, f"clip={long.id}&compare={short.id}&frame=6")
    expect_readouts(page, "4", "not recorded", "60", "highest [6] 1")
    expect(page.locator(".scale")).to_have_text(["1 to 80", "", "1 to 80", "0 to 1"])
    assert (cursor_share(page, 0), cursor_share(page, 1)) == (1, 0.75)
    heat = pixels(page, page.locator(".area canvas").bounding_box())[..., 0]
    assert heat[:2, 5:20].min() < heat[-2:, 5:20].min() - 10  # entry 0 is high at step 0
    for clip in (plain, empty):
        page.click(f"#clip-{clip.id}")
        expect(page.locator(".absent")).to_have_text("This clip has no signals.")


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
