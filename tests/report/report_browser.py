"""Headless Chromium, driven through its debugging pipe."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from tempfile import TemporaryDirectory

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe"),
)


class Tab:
    """`events` holds all that the browser has announced since the last page was opened."""

    def __init__(self, process):
        self.process, self.unread, self.events, self.session = process, b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=1000, height=800, deviceScaleFactor=1, mobile=False)

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1(1 << 20)
            assert chunk, "Chromium has quit"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self._receive()):
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def evaluate(self, code):
        reply = self.call("Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, condition):
        self.evaluate(
            f"(async () => {{ for (let i = 0; !({condition}); i++) {{ if (i > 1000) throw Error('never true');"
            "await new Promise((resume) => setTimeout(resume, 20)); } })()"
        )

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        self._wait_until_loaded()

    def _wait_until_loaded(self):
        while not self._list("Page.loadEventFired"):
            self.events.append(self._receive())
        self.wait_for("document.querySelector('#viewer .unit')?.textContent !== ''")

    def read(self, selector):
        """The visible text of each element."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map((own) => own.innerText)")

    def is_on_first_screen(self, selector):
        box = f"document.querySelector({json.dumps(selector)}).getBoundingClientRect()"
        return self.evaluate(f"{box}.bottom + scrollY <= innerHeight")

    def click(self, selector):
        """With the mouse, so whatever lies on top of the element takes the click."""
        x, y = self.evaluate(
            f"(() => {{ const own = document.querySelector({json.dumps(selector)});"
            "own.scrollIntoView({block: 'center'}); const box = own.getBoundingClientRect();"
            "return [box.x + box.width / 2, box.y + box.height / 2]; })()"
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def follow(self, selector):
        self.events.clear()
        self.click(selector)
        self._wait_until_loaded()

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def enter(self, selector, value):
        own = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{own}.value = {json.dumps(value)}; {own}.onchange()")

    def _list(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    @property
    def complaints(self):
        return self._list("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    @property
    def requests(self):
        addresses = (event["request"]["url"] for event in self._list("Network.requestWillBeSent"))
        return [address for address in addresses if not address.startswith("data:")]


@contextmanager
def open_tab():
    # Chromium refuses to start as root with its sandbox.
    flags = [*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads descriptor 3 and writes descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, f"--user-data-dir={profile}"]
        with subprocess.Popen([*command, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()
