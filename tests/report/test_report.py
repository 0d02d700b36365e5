"""The page in a real browser, the plots and the numbers."""

import io
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from samples import learnable_dataset

import hwnas

HOSTILE = "=<img src=x onerror=alert(1)><a href='x'>b<script>alert(2)<!--$x$ & 'q'"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("runs"), learnable_dataset()
    data = replace(data, name=HOSTILE, task=replace(data.task, names=("</script>", HOSTILE, "c")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hwnas.runs.attempts.EPOCHS_AND_PATIENCE", {"node": (12, 4)})
        options = {"targets": ["onnx", "fpga:kv260"], "limits": ["size_bytes<=5000"], "trials": 13}
        first = hwnas.search(data, out=folder / "first", **options)
        # The path then holds a closing tag.
        second = hwnas.search(data, trials=2, out=folder / f"{HOSTILE}</script>")
    return first, second


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser, runs, tmp_path):
    page, complaints = browser.new_page(viewport={"width": 1400, "height": 900}), []
    address = runs[0].report(tmp_path / "report.html", overlay=runs[1:]).as_uri()
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda what: complaints.append(what))
    page.on("request", lambda request: request.url == address or complaints.append(request.url))
    page.goto(address)
    page.wait_for_selector("body[data-ready]")
    yield page
    assert not complaints


@pytest.mark.slow
def test_a_click_on_a_point_shows_all_about_it(page, runs):
    record = runs[0].records()[0]
    of_front = page.locator("#front .trace").nth(3).locator(".point").all()
    box = min((point.bounding_box() for point in of_front), key=lambda box: box["y"])
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=50)
    page.locator("#detail h2", has_text=record["id"]).wait_for()
    text = page.locator("#detail").text_content()
    layer = record["design"]["layers"][0]
    assert (
        f"W{layer['weight_bits']} A{layer['activation_bits']}" in page.locator("#detail svg").text_content()
    )
    for expected in (
        "measured on",
        "analytic at",
        " cycles",
        "layer0: ",
        "DSP, of 1,248",
        f"--pick {record['id']}",
    ):
        assert expected in text


@pytest.mark.slow
def test_axes_limits_baselines_and_sorting(page, runs):
    assert "GCN" in page.locator("#front").text_content()
    page.select_option("#x", "size_bytes")
    assert "limit <= 5000" in page.locator("#front").text_content()
    page.check("#all")
    page.click("th:has-text('size (bytes)') button")
    sizes = [int(text.replace(",", "")) for text in page.locator("td:nth-last-child(2)").all_text_contents()]
    assert sizes == sorted(
        each["size_bytes"] for run in runs for each in run.records(all=True) if each["val"]
    )


@pytest.mark.slow
def test_names_stay_text(page, runs):
    name = str(runs[1].path)
    assert name in page.locator("h1").text_content()
    assert name in page.locator("#front .legend").text_content()
    page.locator("tbody tr", has=page.locator("td[title*=img]")).first.click()
    assert shlex.split(page.locator("pre").text_content())[2] == name
    assert page.locator("body img, #front .legend a").count() == 0


def test_only_a_report_is_replaced(command, runs):
    for _ in range(2):
        command("report", runs[0].path, runs[1].path)
    Path("notes.html").write_text("mine")
    assert "is not a report" in command("report", runs[0].path, "--out", "notes.html", status=2)


def test_plots(runs, tmp_path):
    front, progress, _ = runs[0].plot(tmp_path / "a.pdf", cost="size_bytes").axes
    assert front.lines[0].get_ydata()[-1] == progress.lines[0].get_ydata()[-1] == runs[0].records()[0]["val"]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert runs[1].plot(panels="front")._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(hwnas.InputError, match="did you mean 'size_bytes'"):
        runs[0].plot(cost="size_byte")


def test_the_numbers_as_a_frame_as_csv_and_as_plain_text(command, runs):
    frame = runs[0].to_dataframe()
    assert list(frame["fpga:kv260.dsp"]) == [each["costs"]["fpga:kv260"]["dsp"] for each in runs[0].records()]
    printed = pd.read_csv(io.StringIO(command("front", runs[0].path, "--csv")), dtype={"id": str})
    columns = ["id", "val", "onnx.latency_ms", "design"]
    pd.testing.assert_frame_equal(printed[columns], frame[columns])
    text = command("front", runs[0].path)
    assert "onnx.latency_ms, log scale" in text
    assert "\x1b" not in text
