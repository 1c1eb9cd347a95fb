"""Headless Chromium with a real mouse and keyboard, driven over its DevTools pipe. No network."""

import json
import os
import shutil
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from itertools import count

from tests.helpers import wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
SHIFT = 8
KEY_TEXTS = {"Enter": "\r"}


class Browser:
    def __init__(self, commands, replies, downloads):
        self.commands, self.replies, self.downloads = commands, replies, downloads
        self.numbers, self.unread, self.session, self.errors = count(1), b"", {}, []
        self.navigations = 0
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(downloads))
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")
        self.call("Page.enable")
        size = {"width": 1280, "height": 720, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def call(self, method, **params):
        number = next(self.numbers)
        command = {"id": number, "method": method, "params": params} | self.session
        self.commands.write(json.dumps(command).encode() + b"\0")
        self.commands.flush()
        reply = self._read_until(lambda message: message.get("id") == number)
        assert "error" not in reply, reply
        return reply["result"]

    def _read_until(self, is_wanted):
        while True:
            while b"\0" not in self.unread:
                more = self.replies.read1()
                assert more, "Chromium has ended"
                self.unread += more
            text, _, self.unread = self.unread.partition(b"\0")
            message = json.loads(text)
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
            if message.get("method") == "Page.frameNavigated":
                self.navigations += 1
            if is_wanted(message):
                return message

    def open(self, file):
        self._load("Page.navigate", url=file.as_uri())

    def reload(self):
        self._load("Page.reload")

    def _load(self, method, **params):
        """Asks the page nothing until the new one is there, as the old one may go mid-answer."""
        self.value("'every earlier event has now been read'")
        before = self.navigations
        self.call(method, **params)
        if self.navigations == before:
            self._read_until(lambda message: self.navigations > before)
        wait_for(lambda: self.value("document.readyState === 'complete'"))

    def value(self, expression):
        found = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def click(self, selector, place=0, modifiers=0):
        box = self.value(f"""{{
            const target = document.querySelectorAll({selector!r})[{place}];
            target.scrollIntoView({{block: 'nearest'}});
            target.getBoundingClientRect().toJSON() }}""")
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            press = {"type": kind, "button": "left", "clickCount": 1, "modifiers": modifiers}
            self.call("Input.dispatchMouseEvent", **at, **press)

    def press(self, *keys, modifiers=0):
        for key in keys:
            text = KEY_TEXTS.get(key, key if len(key) == 1 else "")
            for kind in ("keyDown", "keyUp"):
                self.call(
                    "Input.dispatchKeyEvent", type=kind, key=key, text=text, modifiers=modifiers
                )

    def type(self, text):
        self.call("Input.insertText", text=text)

    def downloaded(self, name):
        wait_for((self.downloads / name).exists)
        return self.downloads / name

    def screenshot(self, file):
        file.write_bytes(b64decode(self.call("Page.captureScreenshot")["data"]))


@contextmanager
def chromium(folder):
    """Its profile and its downloads lie in `folder`."""
    flags = [*FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads its commands from descriptor 3, and replies on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process.stdin, process.stdout, folder / "downloads")
        finally:
            process.terminate()
