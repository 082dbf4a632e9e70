import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.samples import saved, shape
from harness.servers import Api

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(require):
    require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser, embedded):
    """At a phone's width. Nothing may raise, break the page's policy, or stick out."""
    page, complaints = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", complaints.append)
    page.on(
        "console",
        lambda message: "Content Security" in message.text and complaints.append(message.text),
    )
    page.on(
        "dialog",
        lambda dialog: dialog.accept() if dialog.type == "confirm" else complaints.append(dialog),
    )
    page.goto(embedded.url)
    yield page
    assert page.locator("body").bounding_box()["width"] == page.locator("html").evaluate(
        "e => e.scrollWidth"
    )
    assert complaints == []
    page.close()


def press(page, name, nth=0):
    page.get_by_role("button", name=name, exact=True).nth(nth).press("Enter")


def choose(page, mode):
    page.get_by_role("radio", name=mode).press("Space")


@pytest.mark.parametrize(
    ("mode", "verdict"), [("Texts", "delivery"), ("Pictures", "heart"), ("Drawings", "zigzag")]
)
def test_one_click_loads_an_example_and_answers_its_query(page, mode, verdict):
    choose(page, mode)
    press(page, "Load an example")
    expect(page.locator(".verdict")).to_have_text(verdict)
    expect(page.locator("progress")).to_have_count(3)


def test_a_wrong_answer_is_taught_and_the_version_changes(page):
    press(page, "Load an example")
    expect(page.locator(".verdict")).to_have_text("delivery")
    expect(page.locator("#quality")).to_contain_text("Held-out accuracy")
    page.get_by_label("Query").fill("how many moons has Jupiter?")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text("None of these")
    press(page, "Add as an example of login")
    expect(page.locator("#status")).to_contain_text("version 2")
    expect(page.locator(".verdict")).to_have_text("login")
    press(page, "Delete")
    expect(page.locator("#status")).to_be_empty()


def test_hostile_text_stays_text_in_the_page_and_in_the_curl_command(page, tmp_path):
    label, text = "<img src=x onerror=alert(1)>", "it's $(touch harm) `touch harm`"
    for index, (name, example) in enumerate([(label, text), ("=1+1", "something else")]):
        page.get_by_label("Class name").nth(index).fill(name)
        page.get_by_label("Examples").nth(index).fill(example)
    press(page, "Adapt")
    page.get_by_label("Query").fill(text)
    press(page, "Predict")
    expect(page.locator(".verdict")).to_have_text(label)
    expect(page.locator("img")).to_have_count(0)
    done = subprocess.run(
        ["sh", "-c", page.locator("#curl").inner_text()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f'"label":"{label}"' in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_chosen_files_make_a_picture_task(page):
    def file(kind, seed):
        return {"name": "a.png", "mimeType": "image/png", "buffer": saved(shape(kind, seed))}

    choose(page, "Pictures")
    for index, kind in enumerate(("disc", "box")):
        page.get_by_label("Class name").nth(index).fill(kind)
        page.locator("[type=file]").nth(index).set_input_files([file(kind, 0), file(kind, 1)])
    expect(page.locator(".thumb")).to_have_count(4)
    press(page, "Adapt")
    page.locator("#query [type=file]").set_input_files(file("box", 2))
    expect(page.locator(".verdict")).to_have_text("box")


def test_characters_are_drawn_by_keyboard(page):
    def draw(pad, key):
        for _ in range(6):
            page.locator(pad).press(f"Shift+{key}")

    choose(page, "Drawings")
    for index, key in enumerate(("ArrowDown", "ArrowRight")):
        page.get_by_label("Class name").nth(index).fill(key)
        draw("#support canvas", key)
        press(page, "Add the drawing", index)
    press(page, "Adapt")
    draw("#query canvas", "ArrowRight")
    press(page, "Predict")
    expect(page.locator(".verdict")).to_have_text("ArrowRight")


def test_clicked_points_get_a_curve_with_its_band(page):
    choose(page, "A curve")
    for x, y in ((40, 60), (100, 140), (160, 110)):
        page.locator("svg.editable").click(position={"x": x, "y": y})
    press(page, "Adapt")
    expect(page.locator("#query circle")).to_have_count(3)
    assert (
        page.locator(".band").bounding_box()["height"]
        > page.locator(".fit").bounding_box()["height"]
        > 20
    )


def test_a_key_is_asked_for_where_one_is_needed(page, tmp_path):
    with Api(tmp_path) as api:
        key = api.run("keys", "create", "acme").stdout.strip()
        page.goto(api.url)
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
        page.locator("summary", has_text="tabular").click()
        expect(page.locator("details[open]")).to_contain_text("kshot train tables")
        expect(page.locator("#key")).to_be_hidden()
