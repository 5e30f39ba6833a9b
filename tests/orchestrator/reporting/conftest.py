import os

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from orchestrator.reporting.made_up import Runs, rendered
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


class Page:
    def __init__(self, browser, folder):
        self.browser, self._folder, self._opened = browser, folder, 0

    def open(self, run, fragment=""):
        self._opened += 1
        self._path = self._folder / f"report-{self._opened}.html"
        self._path.write_text(rendered(run, "html"), encoding="utf-8")
        self.go(fragment)

    def go(self, fragment):
        """As when a link is pasted over the page's own."""
        self.browser.get(self._path.as_uri() + fragment)

    @property
    def fragment(self):
        return self.browser.execute_script("return location.hash")

    def search(self, section, query):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.browser.execute_script(script, self.find(f"#{section} input"), query)

    def contract(self, within):
        """Its keys and their texts, once it has been inflated."""
        selector, pair = f"{within} .contract > dl > dt", "[node.textContent, node.nextSibling.innerText]"
        pairs = WebDriverWait(self.browser, 60, 0.02).until(lambda _: self.each(selector, pair))
        return {key: " ".join(text.split()) for key, text in pairs}

    def is_in_view(self, selector):
        (box,) = self.boxes(selector)
        return 0 <= box["top"] < self.browser.execute_script("return innerHeight")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.browser.execute_script(script, selector)

    def boxes(self, selector):
        return self.each(selector, "node.getBoundingClientRect().toJSON()")


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


@pytest.fixture
def runs(monkeypatch):
    return Runs(monkeypatch)
