"""The real page, in Chromium, against the real command."""

import csv
import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import pipeline

pytestmark = pytest.mark.slow

NAMES = {"red": "<img src=x onerror=alert(1)>", "green": "=1+1", "blue": "blå"}
expect.set_options(timeout=60_000)


@pytest.fixture
def page(program):
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser, faults = playwright.chromium.launch(executable_path=path), []
        page = browser.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda x: "//127.0.0.1:" in x.url or faults.append(x.url))
        yield page
        browser.close()
    assert not faults


@contextmanager
def serving(page, dump, *words):
    """The server is killed, with no chance to save anything."""
    command = [sys.executable, "-m", "pipeline", "label", "dump", "--no-browser", *map(str, words)]
    starter = f"import sys; sys.path.insert(0, {str(Path(pipeline.__file__).parents[1])!r})"
    command[1:3] = "-c", f"{starter}; from pipeline.cli import main; main()"
    with subprocess.Popen(command, cwd=dump.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(re.search(r"http://127\.0\.0\.1:\d+/\S+", server.stdout.readline())[0])
            settled(page)
            yield
        finally:
            server.kill()


def settled(page):
    expect(page.locator("#saved")).to_contain_text("saved in")


def rows_of(dump):
    return list(csv.DictReader((dump.parent / "labels.csv").read_text("utf-8-sig").splitlines()))


def label_by_keys(page):
    for name in page.locator(".tile img").evaluate_all("all => all.map(x => x.alt)"):
        page.keyboard.press(str(1 + next(i for i, kind in enumerate(NAMES) if kind in name)))
    settled(page)
    page.keyboard.press("Enter")
    expect(page.locator(".caption.done")).to_have_count(0)
    settled(page)


def test_label_kill_start_again_and_train(page, dump, timm_folder, command, monkeypatch):
    teacher = "--teacher", timm_folder("test_efficientnet")
    with serving(page, dump, *teacher):
        for name in (*NAMES.values(), ""):
            page.keyboard.type(f"/{name}")
            page.keyboard.press("Enter")
        expect(page.locator("#classes span")).to_have_text(list(NAMES.values()))
        label_by_keys(page)
        expect(page.locator("h1")).to_have_text("Test photos")
    page.keyboard.press("1")
    expect(page.locator("#alerts")).to_contain_text("The server does not answer")
    expect(page.locator(".caption.done")).to_have_count(0)
    assert len(rows_of(dump)) == 24

    with serving(page, dump, *teacher):
        expect(page.locator("#saved")).to_contain_text("24 of 150")
        page.set_viewport_size({"width": 800, "height": 500})
        expect(page.locator("#standing")).not_to_contain_text(re.compile("starting|has read"))
        label_by_keys(page)
        expect(page.locator("h1")).to_have_text("Check the suggestions")
        page.wait_for_function("() => [...document.images].every(x => x.complete)")
        for key in ("n", "n", "x"):
            page.keyboard.press(key)
        expect(page.locator("footer .primary")).to_contain_text("See the rest")
        page.locator(".tile").last.scroll_into_view_if_needed()
        page.get_by_role("button", name="Accept 21 suggestions").click()
        expect(page.locator("#saved")).to_contain_text("72 of 150")
        page.get_by_role("button", name="Finish").click()
        words = shlex.split(page.locator("#command").inner_text())
    monkeypatch.chdir(dump.parent)
    quickly = "--preset=smoke", "--baselines=none", "--precision=fp32", "--space=edge", "--out=run"
    status, _, messages = command(*words[1:], *quickly)
    assert status == 0, messages
    assert set(pipeline.Classifier("run").classes) == set(NAMES.values())
    manifests = json.loads(Path("run/manifest.json").read_bytes())
    used = {name: [row[4] for row in own["rows"] if row[4]] for name, own in manifests.items()}
    assert (used["data"].count("test"), len(used["unknown"]), len(used["unlabelled"])) == (
        24,
        2,
        78,
    )


def test_the_mouse_selects_ranges_and_draws_the_crop_in_a_narrow_window(page, dump):
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(page, dump, "--classes=nut,bolt", "--teacher=none"):
        assert page.evaluate(
            "[...document.querySelectorAll('html, main')].every(x => x.scrollWidth <= 360)"
        )
        page.locator(".tile").nth(1).click()
        page.locator(".tile").nth(4).click(modifiers=["Shift"])
        page.get_by_role("button", name="bolt").click()
        expect(page.locator(".caption.done")).to_have_text(["bolt"] * 4)
        for key in ("ArrowDown", "Space", "1", "Escape", "Control+z", "e"):
            page.keyboard.press(key)
        page.locator("#old-name").select_option("bolt")
        page.locator("#new-name").fill("screw")
        page.keyboard.press("Enter")
        expect(page.locator(".caption.done")).to_have_text(["screw"] * 4)
        assert [row["label"] for row in rows_of(dump)] == ["screw"] * 4

        page.get_by_role("button", name="Crop", exact=True).click()
        expect(page.locator(".picture")).to_have_css("--ratio", re.compile(r"1\.33"))
        x, y, width, height = page.locator(".picture").bounding_box().values()
        page.mouse.move(x + width / 4, y + height / 2)
        page.mouse.down()
        page.mouse.move(x + width * 3 / 4, y + height + 30)
        page.mouse.up()
        page.keyboard.press("Enter")
        expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 32)


def test_points_are_added_and_removed_by_mouse_and_by_keys(page, dump):
    with serving(page, dump, "--classes=nut,bolt", "--task=locate"):
        expect(picture := page.locator(".picture")).to_have_css("--ratio", re.compile(r"1\.33"))
        *_, width, height = picture.bounding_box().values()
        for across in (1 / 4, 3 / 4, 1 / 4):
            picture.click(position={"x": across * width, "y": height / 4})
        for key in ("2", "Space", "Enter", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#saved")).to_contain_text("2 of 150")
    found = [
        (row["label"], *(x and round(float(x)) for x in (row["x"], row["y"])))
        for row in rows_of(dump)
    ]
    assert found == [("nut", 48, 12), ("bolt", 32, 24), ("", "", "")]
