import os

import pytest
from selenium import webdriver

from orchestrator.reporting.made_up import Runs
from support.programs import need

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost , EXCLUDE 127.0.0.1",
    "--window-size=1340,1000",
)


def start_browser(home):
    """Given both programs' paths, Selenium downloads nothing."""
    chromium, driver = need("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    return webdriver.Chrome(options, webdriver.ChromeService(driver, env=env | {"HOME": str(home)}))


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


@pytest.fixture
def runs(monkeypatch):
    return Runs(monkeypatch)
