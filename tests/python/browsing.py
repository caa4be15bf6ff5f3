"""What the tests of the page share. The fixture `browser` is in conftest.py."""

import contextlib
import re
import sys
from pathlib import Path

from playwright.sync_api import expect

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import page as bench_page  # noqa: E402, F401

# Counts the pixels of a canvas that have one of the page's colours.
PIXELS = """([id, name]) => {
  const canvas = document.getElementById(id), probe = document.createElement("canvas").getContext("2d");
  probe.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${name}`);
  probe.fillRect(0, 0, 1, 1);
  const wanted = probe.getImageData(0, 0, 1, 1).data;
  const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    count += data[at + 3] > 0 && [0, 1, 2].every((part) => Math.abs(data[at + part] - wanted[part]) < 6);
  }
  return count;
}"""
# What the browser says of a master that has gone, and of PIXELS.
EXPECTED = re.compile("net::ERR_CONNECTION|net::ERR_EMPTY_RESPONSE|willReadFrequently")

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def opened(browser, url, **settings):
    """Fails if the page logs an error, opens a dialog, or asks for anything beside itself."""
    with browser.new_context(**settings) as context:
        page, trouble, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("console", lambda message: EXPECTED.search(message.text) or trouble.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
        assert trouble == []
        own = url if url.startswith("file:") else url.split("?")[0]
        assert asked and all(address.startswith(own) for address in asked), asked
