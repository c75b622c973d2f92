"""Headless Chromium, for the tests of the demo's page."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def opened(url):
    """A tab that shows `url`. The page must not crash or break its own security policy."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        tab, crashes = await browser.new_page(), []
        tab.on("pageerror", lambda error: crashes.append(error))
        tab.on("console", lambda line: "Content Security Policy" in line.text and crashes.append(line.text))
        await tab.goto(url)
        yield tab
        await browser.close()
        assert crashes == []


def pane(tab, name):
    return tab.get_by_role("region", name=name)


def press(scope, name):
    return scope.get_by_role("button", name=name, exact=True).click()
