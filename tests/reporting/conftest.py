import os
import shutil

import pytest
from selenium import webdriver

from reporting.made_up import Runs

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost , EXCLUDE 127.0.0.1",
    "--window-size=1340,1000",
)


def start_browser():
    """Given both programs' paths, Selenium downloads nothing."""
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "these tests need chromium and chromedriver; ci/install-tools installs them"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="session")
def browser():
    with start_browser() as driver:
        yield driver


@pytest.fixture
def runs(monkeypatch):
    return Runs(monkeypatch)
