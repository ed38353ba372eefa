"""Headless Chromium or Firefox, as the system has them, through WebDriver."""

import base64
import os
import shutil
import subprocess
import unicodedata

import pytest
from axe_playwright_python.sync_playwright import Axe
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.ui import Select, WebDriverWait

CHROMIUM_FLAGS = "headless disable-background-networking disable-component-update disable-sync disable-quic"
# Kept across reloads. The page's policy forbids every request, so one that is tried shows up here.
WATCH = """() => {
  for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
    addEventListener(kind, (event) => (window.name += `${event.message ?? event.reason ?? event.blockedURI}\\n`));
  }
}"""


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on the PATH")


def chromium(scheme):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.enable_bidi = True
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(f"--{flag}")
    options.add_argument(f"--blink-settings=preferredColorScheme={int(scheme == 'light')}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox(scheme):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", int(scheme == "light"))
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


class Browser:
    def __init__(self, name, scheme="light"):
        self.driver = {"chromium": chromium, "firefox": firefox}[name](scheme)
        self.driver.script.pin(WATCH)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def open(self, url, width=1300):
        """Loads the page afresh, even if only the end of its address is new."""
        assert not self.run("return window.name")
        self.driver.get("about:blank")
        size = {"width": width, "height": 900}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport=size)
        self.driver.get(url)
        self.one("main h2")

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, condition, seconds=20):
        wait = WebDriverWait(self.driver, seconds, 0.02, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def shows(self, selector, wanted):
        self.until(lambda: wanted in self.text(selector))

    def table(self, selector):
        """Each line of a table, by its headings."""
        self.one(selector)
        headings = self.texts(f"{selector} thead th")
        cells = self.texts(f"{selector} tbody :is(th, td)")
        starts = range(0, len(cells), len(headings))
        return [dict(zip(headings, cells[at : at + len(headings)], strict=True)) for at in starts]

    def follow(self, words, within="body"):
        self.until(lambda: self.one(within).find_elements(By.PARTIAL_LINK_TEXT, words))[0].click()

    def choose(self, name, text):
        Select(self.one(f"#choose-{name}")).select_by_visible_text(text)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def click_at(self, element):
        """Clicks whatever is on top at the element's centre."""
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        webdriver.ActionChains(self.driver, duration=0).click(element).perform()

    def violations(self):
        """What axe-core finds, by its rules for WCAG 2.1 AA and for best practice."""
        if not self.run("return 'axe' in window"):
            self.run(Axe().axe_script)
        found = self.driver.execute_async_script("axe.run({resultTypes: ['violations']}).then(arguments[0])")
        return [(rule["id"], rule["nodes"][0]["html"]) for rule in found["violations"]]

    def printed(self, path):
        """Prints the page to a PDF file, and gives its text."""
        options = PrintOptions()
        options.orientation = "landscape"
        options.shrink_to_fit = False
        path.write_bytes(base64.b64decode(self.driver.print_page(options)))
        text = subprocess.check_output([program("pdftotext"), "-raw", path, "-"], text=True)
        # Firefox prints ligatures.
        return " ".join(unicodedata.normalize("NFKC", text).split())
