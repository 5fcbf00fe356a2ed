"""Labels, success rates and reward terms in the gallery and the overlay, with real fonts."""

import numpy as np
import pytest
import wandb
from playwright.sync_api import expect

from support.browser import HOSTILE, expect_playing, expect_stamp, open_gallery, visit
from support.galleries import copies, filmed
from support.painted import Chore, play
from support.runs import command, stored
from wandb_rlvideo import label, record
from wandb_rlvideo._video import text


def groups(page):
    return [row.locator("span").all_text_contents() for row in page.locator("#groups > *").all()]


def test_which_tasks_fail_and_how_takes_one_click(page):
    class Uneven(Chore):
        def reset(self, **keywords):
            return super().reset(**keywords)[0], {"task": ["open", "push"][self.episode % 2]}

    chores = ["easy", "hard", "lucky", "easy", "easy", "hard", "easy", "hard"]
    with wandb.init():
        play(record(Uneven(chores, lengths=[32]), every_episodes=3), 8)
    command("gallery")
    visit(page)
    expect(page.locator("#groups-rate")).to_have_text("Episodes that succeeded")
    assert groups(page) == [["push", "", "1 of 4", "2"], ["open", "", "4 of 4", "2"]]

    expect(page.locator("#play")).to_have_text("Replay")  # the very clip that the click chooses
    page.locator("#groups > *").first.click()
    expect(page.locator("#play")).to_have_text("Pause")
    expect_playing(page, stored()[-1])
    expect(page.locator("#list .row")).to_have_count(2)
    page.locator("#groups > *").first.click()
    expect(page.locator("#list .row")).to_have_count(4)


def test_any_label_can_be_searched_grouped_by_and_linked_to(page):
    texts = [HOSTILE, "打开抽屉", "Öffne die Tür", None]
    labels = [{"seed": "1"} | ({"constructor": each} if each else {}) for each in texts]
    clips = copies(*filmed(64), labels=labels, success_once=[True, False, True, None])
    open_gallery(page, clips)
    expect(page.locator("#groups-rate")).to_have_text("Clips that succeeded")
    assert [row[0] for row in groups(page)] == ["打开抽屉", HOSTILE, texts[2], "no constructor"]

    for words in ("抽屉", "ÖFFNE tu\u0308r", "<img"):
        page.fill("#search", words)
        expect(page.locator("#list .row")).to_have_count(1)
    page.fill("#search", "")
    page.locator("#groups > *").nth(1).click()
    page.reload()
    expect(page.locator("#list .row small")).to_have_text([f"1 · {HOSTILE}"])
    page.select_option("#by", label="seed")
    assert groups(page) == [["1", "", "2 of 3", "4"]]


def test_clips_with_no_labels_have_no_groups(page):
    open_gallery(page, filmed(8))
    expect(page.locator("#groups-card")).to_be_hidden()
    expect(page.locator("#by")).to_be_hidden()


def test_terms_share_one_plot_and_the_largest_is_first(page):
    play(record(Chore()))
    open_gallery(page, stored(), f"clip={stored()[0].id}&frame=3")
    expect_stamp(page, (0, 3))
    expect(page.locator(".signal h3")).to_have_text(["reward", "reward terms"])
    expect(page.locator(".terms .swatch")).to_have_text(["ctrl", "run"])
    expect(page.locator(".terms .total")).to_have_text(["-15", "2.5"])
    expect(page.locator(".terms output")).to_have_text(["-3", "0.5"])
    wide, narrow = (bar.bounding_box()["width"] for bar in page.locator(".terms i").all())
    assert wide / narrow == pytest.approx(6, rel=0.02)
    expect(page.locator(".reward-terms path.line")).to_have_count(2)


@pytest.mark.parametrize("pair", [("打开", "抽屉"), ("פתח", "את ה"), ("mở", "kéọ")])
def test_the_overlay_finds_a_font_for_other_scripts(pair, capsys):
    first, second = (text.paragraphs([each], 20, 100) for each in pair)
    boxes = text.paragraphs(["\uffff" * len(pair[0])], 20, 100)
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, boxes)
    assert capsys.readouterr().err == ""


def test_each_key_has_its_own_rates_and_a_long_task_is_shown_whole(page):
    task = "pick up the black bowl between the plate and the ramekin and place it on the plate"
    label(task=task)
    with wandb.init():
        play(record(Chore(["hard"])), 3)
        play(record(Chore(["easy"]), key="eval"), 2)
    command("gallery")
    visit(page)
    assert groups(page) == [
        [f"{task}videos", "", "0 of 3", "1"],
        [f"{task}eval", "", "2 of 2", "1"],
    ]
    name = page.locator("#groups span").first
    assert name.evaluate("n => n.scrollWidth <= n.clientWidth && n.scrollHeight <= n.clientHeight")


def test_runs_are_named_and_grouped_by_the_config_entries_that_differ(page):
    configs = [
        {"seed": seed, "lr": lr, "env": "a"}
        for lr in (0.1, "<img src=x onerror=alert(1)>")
        for seed in (1, 2)
    ]
    clips = copies(*filmed(5), config=configs, run_id="abcd", episode_return=[1, 2, 10, 20])
    open_gallery(page, clips)
    assert groups(page) == [
        ["<img src=x onerror=alert(1)>", "", "15", "2"],
        ["0.1", "", "1.5", "2"],
    ]
    page.locator("#groups > *").last.click()
    expect(page.locator("#list .swatch")).to_have_text(["lr=0.1 · seed=1", "lr=0.1 · seed=2"])
    page.select_option("#by", "config.seed")
    assert groups(page) == [["1", "", "5.5", "2"], ["2", "", "11", "2"]]
