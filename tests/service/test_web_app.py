"""The web app, in Chromium. With `ARTAUTH_SCREENSHOTS`, each audited screen is saved there."""

import os
import re
from urllib.parse import urlencode

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support import require_executable

expect.set_options(timeout=120_000)

HOSTILE_TEXT = "<img src=x> A/1"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Blocks Chromium's background requests.
        resolver_flag = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=require_executable("chromium"), args=[resolver_flag]
        )


@pytest.fixture
def page(browser, service):
    """Yield a page with the write key. Fail on a script error, or on a request to another host."""
    errors = []

    def check_request_url(request):
        if not request.url.startswith((service.url, "blob:", "data:")):
            errors.append(request.url)

    with browser.new_context(base_url=service.url, has_touch=True) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", check_request_url)
        # Playwright enables file chooser interception asynchronously, which races a key press.
        page.on("filechooser", lambda _: None)
        page.goto("/#key=w-key")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        assert "key" not in page.url
        yield page
    assert errors == []


def audit_screen(page, name):
    """Assert that the screen has no accessibility violation, and fits a phone."""
    expect(page.locator("progress:visible")).to_have_count(0)
    for width in 390, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if directory := os.environ.get("ARTAUTH_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{width}.png", full_page=True)
    results = Axe().run(page)
    assert not results.violations_count, results.generate_report()


def open_screen(page, name, **parameters):
    page.goto(f"/#/{name}?{urlencode(parameters)}")


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def hold_requests(page, pattern):
    """Return a list that receives the routes of matching requests, which wait to be continued."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    return routes


def test_picture_is_examined(page, service, two_style_dataset, tmp_path):
    audit_screen(page, "examine-empty")
    Image.open(next(two_style_dataset.glob("*/1.jpg"))).save(path := tmp_path / "painting.tif")
    page.get_by_label("Choose a photograph").set_input_files(path)
    candidates, viewer = page.locator(".candidates li"), page.locator(".viewport")
    expect(candidates.first).to_contain_text("swirls")
    expect(page.locator(".gallery li")).to_have_count(4)
    click_button(page, "Test the claim")
    expect(page.get_by_role("region", name="Is it by this artist")).to_contain_text("Rival artists")
    candidates.first.get_by_role("button").click()
    expect(viewer.get_by_role("img", name="Evidence for")).to_be_visible()

    click_button(page, "Draw a region")
    viewer.scroll_into_view_if_needed()
    box = viewer.bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 0.8 * box["height"])
    page.mouse.up()
    click_button(page, "Score the region")
    expect(page.locator(".region-score")).to_contain_text("probability, from")
    click_button(page, "Show the map")
    audit_screen(page, "examine")

    page.get_by_role("button", name="Canvas corner 1").press("Shift+ArrowRight")
    expect(page.locator(".headline")).to_have_count(0)
    page.get_by_role("button", name="Region corner 1").press("Shift+ArrowRight")
    previous_state = page.evaluate("history.state")
    click_button(page, "Use this width")  # It uses the corners and the region that are on screen.
    state = page.evaluate("history.state")
    assert all(state[name] != previous_state[name] for name in ("canvas", "region"))
    click_button(page, "Use these corners")
    page.reload()
    expect(page.get_by_text("Only the outlined part is used")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Examine a picture")


def test_answer_never_outlives_its_photograph(page, three_artist_dataset):
    first, second = (next(three_artist_dataset.glob(f"*/{index}.jpg")) for index in (0, 1))
    panel = page.get_by_role("region", name="Who painted it")
    page.get_by_label("Choose a photograph").set_input_files(first)
    expect(panel).to_contain_text(f"is in the training set as {first.parent.name}")

    held_routes = hold_requests(page, "**/v1/attribute*")
    for path in first, second:
        with page.expect_request("**/v1/attribute*"):
            page.get_by_label("Choose another photograph").set_input_files(path)
        expect(panel.locator(".headline")).to_have_count(0)
    expect(page.get_by_role("region", name="Which parts").locator(".headline")).to_be_visible()
    slow_route, failing_route = held_routes
    failing_route.abort()
    slow_route.continue_()
    expect(panel.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/v1/attribute*")
    click_button(panel, "Try again")
    expect(panel).to_contain_text(f"is in the training set as {second.parent.name}")
    page.go_back()
    expect(panel).to_contain_text(f"is in the training set as {first.parent.name}")


def test_errors_say_what_to_do(page, tmp_path):
    (tmp_path / "notes.jpg").write_text("not an image")
    for _ in range(2):  # The same file is sent again.
        with page.expect_request("**/v1/picture"):
            page.get_by_label(re.compile("Choose a.* photograph")).set_input_files(
                tmp_path / "notes.jpg"
            )
        expect(page.get_by_role("alert")).to_contain_text("Not an image")
    page.get_by_role("link", name="Change key").click()
    page.get_by_label("API key").fill("wrong")
    audit_screen(page, "key")
    page.get_by_label("API key").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The API key is not valid")
    page.goto("/docs")
    expect(page.get_by_role("heading", name="POST /v1/authenticate")).to_be_visible()


def test_work_is_enrolled_found_and_corrected(page, create_image_pair, tmp_path):
    before, after = create_image_pair(40)
    Image.new("L", (400, 400), 128).save(blank := tmp_path / "blank.png")
    open_screen(page, "enrol")
    for label, text in ("Inventory number", HOSTILE_TEXT), ("Artist", "Jan_Steen"):
        page.get_by_label(label, exact=True).fill(text)
    with page.expect_file_chooser() as chooser:
        page.get_by_label("Add photographs").press("Space")
    chooser.value.set_files([before, blank])
    items = page.locator(".photographs li")
    expect(items.nth(1)).to_contain_text("Retake")
    items.first.get_by_label("Area").fill("sky")
    audit_screen(page, "enrol")
    click_button(items.nth(1), "Remove")

    page.route("**/references", lambda route: route.abort(), times=1)
    click_button(page, "Enrol")
    expect(items.first.get_by_role("button", name="Try again")).to_be_visible()
    page.get_by_label("Title", exact=True).fill("Skaters")  # A retry would omit it.
    expect(items.first.get_by_role("button", name="Try again")).to_have_count(0)

    held_routes = hold_requests(page, "**/references")
    with page.expect_request("**/references"):
        click_button(page, "Enrol")
    page.get_by_label("Add photographs").set_input_files(after)
    expect(items.nth(1)).to_contain_text("Cracks are clear")
    held_routes[0].continue_()
    page.unroute("**/references")
    expect(items.first).to_contain_text(f"{before.name} is now a reference of {HOSTILE_TEXT}")
    expect(items.nth(1)).not_to_contain_text("a reference")
    click_button(page, "Enrol")
    expect(page.get_by_role("dialog")).to_contain_text("It shows 1 change")
    click_button(page, "Cancel")
    expect(items.nth(1)).to_contain_text("was not enrolled")

    page.get_by_label("Choose a spreadsheet").set_input_files(after)
    expect(page.get_by_role("dialog")).to_contain_text("will become its baseline")
    click_button(page, "Cancel")

    page.get_by_role("link", name="Works").click()
    page.get_by_label("Search by photograph").set_input_files(after)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Number, title or artist").fill("steen")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 to 1 of 1 work")).to_be_visible()
    expect(page.locator("tbody tr")).to_contain_text("Jan Steen")
    audit_screen(page, "works")
    page.get_by_role("link", name=HOSTILE_TEXT).click()
    for action in "Withdraw", "Restore":
        click_button(page, f"{action}: {before.name}")
        page.get_by_label("Reason").fill(f"{action} <b>it</b>")
        page.keyboard.press("Enter")
        expect(page.get_by_role("region", name="Timeline")).to_contain_text(f"{action} <b>it</b>")
    audit_screen(page, "work")
    click_button(page, f"Move: {before.name}")
    page.get_by_label("Number of the right work").fill("B/2")
    page.get_by_label("Reason").fill("misfiled")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("B/2")


def test_loan_is_checked_reviewed_and_printed(page, service, create_image_pair):
    before, after = create_image_pair(41)
    service.client.enrol("on loan", before, area="sky")
    open_screen(page, "loan", work="on loan")
    page.get_by_label("Choose the photographs").set_input_files(after)
    click_button(page, "Check")
    row = page.get_by_role("row").filter(has_text=after.name)
    expect(row).to_contain_text("Damage found")
    page.go_back()  # The same check, with a scale.
    expect(page.get_by_label("Work", exact=True)).to_have_value("on loan")
    page.get_by_label("Width shown").fill("3")
    audit_screen(page, "loan")
    click_button(page, "Check")
    expect(row).to_contain_text(re.compile("on loan.*Damage found$"))
    audit_screen(page, "job")
    page.get_by_role("link", name=after.name).click()
    findings, viewer = page.get_by_role("region", name="Findings"), page.locator(".viewport")
    expect(findings).to_contain_text(re.compile(r"New crack, [\d.]+ mm"))
    findings.get_by_label("Note").fill("packing damage")
    click_button(findings, "Confirm")
    expect(findings).to_contain_text("Confirmed by registrar")
    audit_screen(page, "check")

    def measure_layers():
        first, second = (image.bounding_box() for image in viewer.locator("img").all())
        assert first == second
        return first

    viewer.press("0")
    fitted = measure_layers()
    viewer.press("+")
    assert measure_layers()["width"] == pytest.approx(1.5 * fitted["width"], abs=1)
    session, box = page.context.new_cdp_session(page), viewer.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for event_type, distance in ("touchStart", 40), ("touchMove", 80):
        points = [{"x": x + sign * distance, "y": y} for sign in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert measure_layers()["width"] == pytest.approx(3 * fitted["width"], rel=0.02)

    page.get_by_label("Wipe between").press("End")
    expect(viewer.get_by_text("After", exact=True)).to_be_hidden()
    page.go_back()
    with page.expect_download() as download:
        click_button(page, "Download the PDF report")
    assert download.value.path().read_bytes().startswith(b"%PDF")
    page.go_forward()
    expect(page.get_by_label("Wipe between")).to_have_value("50")


def test_shipment_table_names_unusable_photographs(page, service, create_image_pair, tmp_path):
    service.client.enrol("crated", create_image_pair(42)[0])
    Image.new("L", (400, 400), 128).save(blank := tmp_path / "blank.png")
    (notes := tmp_path / "notes.jpg").write_text("not an image")
    open_screen(page, "loan", work="crated")
    page.get_by_label("Choose the photographs").set_input_files([blank, blank])
    click_button(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text("Two files are named blank.png")
    page.get_by_label("Choose the photographs").set_input_files([notes, blank])
    click_button(page, "Check")
    expect(page.locator("tbody .badge")).to_have_text(["Retake the photograph", "Not checked"])
