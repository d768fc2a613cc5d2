"""The MLflow UI of `eigentwin ui`, in a real browser that can reach nothing but loopback."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import eigentwin
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.store import Store

pytestmark = pytest.mark.slow
TIMEOUT_MS = 120_000
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        page.set_viewport_size({"width": 1400, "height": 800})
        page.set_default_timeout(TIMEOUT_MS)
        yield page


@pytest.fixture(scope="module")
def show(page, trained_twin, tmp_path_factory):
    """Opens a route in the UI. It shows `line` and a tuned classification, in a moved workspace."""
    tuned = {"tuning.trials": 2, "method": {"preset": "logistic", "compare": [], "folds": 3}}
    original = shutil.copytree(trained_twin.workspace, tmp_path_factory.mktemp("ui") / "original")
    eigentwin.run("spectra", tuned, workspace=original)
    with Store(Workspace(original)).open_client() as client:
        ids = {name: client.get_experiment_by_name(name).experiment_id for name in ("line", "spectra")}
    moved = original.rename(original.with_name("moved here"))
    line = [Path(sys.executable).with_name("eigentwin"), "ui", "--port", "0", "--no-browser", "--json"]
    with subprocess.Popen([*line, "--workspace", moved], stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            yield lambda route: page.goto(f"{url}/#/{route.format(**ids)}")
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def get_link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def test_runs_have_readable_names_with_trials_and_folds_under_them(page, show):
    show("experiments/{spectra}/runs")
    for parent, child in [
        ("spectra tuning", "trial 2"),
        ("spectra version 1", "logistic"),
        ("logistic", "fold 3"),
    ]:
        expect(get_link(page, parent)).to_be_visible()
        expect(get_link(page, child)).to_have_count(0)
        page.get_by_role("gridcell").filter(has=get_link(page, parent)).get_by_role("button").click()
        expect(get_link(page, child)).to_be_visible()


def test_a_run_shows_its_lineage_curves_figures_and_report(page, show, trained_twin):
    show("experiments/{line}/runs")
    get_link(page, "line version 1").click()
    expect(page.get_by_text("r2_mean").first).to_be_visible()
    page.get_by_text("line solves").first.click()
    expect(page.get_by_role("dialog").get_by_text("datasets/").first).to_be_visible()
    page.keyboard.press("Escape")

    page.get_by_role("tab", name="Model metrics").click()
    page.get_by_placeholder("Search metric charts").fill("validation_loss")
    curve = page.locator(".scatterlayer path.js-line").first
    expect(curve).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){1,2}$"))  # three epochs

    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html", exact=True).first.click()
    report = page.frame_locator("iframe#html")
    expect(report.get_by_text("The model passes all its gates.")).to_be_visible()
    expect(report.get_by_text("A <i>straight</i> [/line]")).to_be_visible()
    page.get_by_text("figures", exact=True).first.click()
    page.get_by_text(
        min(Path(trained_twin.json_output["report"]).parent.glob("figures/*")).name
    ).first.click()
    expect(page.locator("img[src^='data:image'], img[src^='blob:']").last).not_to_have_js_property(
        "naturalWidth", 0
    )


def test_a_model_shows_its_versions_aliases_and_reasons(page, show):
    show("models/line")
    row = page.get_by_role("row").filter(has=get_link(page, "Version 1"))
    expect(row).to_contain_text(re.compile(r"@\s*champion"))
    get_link(page, "Version 1").click()
    expect(page.get_by_text("UTC: line/1 is promoted by").first).to_be_visible()
    expect(get_link(page, "line version 1")).to_be_visible()
