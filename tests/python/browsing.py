"""What the tests of the page share. The fixture `browser` is in conftest.py."""

import contextlib
import re
import signal
import subprocess
import sys
from pathlib import Path

from conftest import MARLA, marla, wait_until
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
# Has each canvas keep the words that were drawn on it since it was last cleared.
KEEP_WORDS = """const { fillText, scale } = CanvasRenderingContext2D.prototype;
Object.assign(CanvasRenderingContext2D.prototype, {
  scale(...by) { this.canvas.words = []; scale.apply(this, by); },
  fillText(text, ...at) { this.canvas.words.push(String(text)); fillText.call(this, text, ...at); },
});"""
# What the browser says of a master that has gone or has been replaced, and of PIXELS.
EXPECTED = re.compile("net::ERR_CONNECTION|net::ERR_EMPTY_RESPONSE|status of 401|willReadFrequently")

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
        page.add_init_script(KEEP_WORDS)
        page.goto(url)
        yield page
        assert trouble == []
        own = url if url.startswith("file:") else url.split("?")[0]
        assert asked and all(address.startswith(own) for address in asked), asked


def opened_saved(browser, **settings):
    """Saves the page of the job whose output is `out`, and opens it."""
    marla("report", "out", "--html", "saved.html")
    return opened(browser, Path("saved.html").resolve().as_uri(), offline=True, **settings)


def page_address():
    def address():
        return re.search(r"page: (http\S+)\n", marla("status", "out", status=None).stdout)

    return wait_until("the address", address)[1]


def words_on(page, canvas):
    return page.evaluate("(id) => document.getElementById(id).words", canvas)


@contextlib.contextmanager
def running(*arguments):
    """A marla process, which has ended when the block has."""
    with subprocess.Popen([MARLA, *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
