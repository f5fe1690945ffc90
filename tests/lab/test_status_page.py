"""The status page in a real Chromium, with a node that prints markup."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from tests.lab.prerequisites import require
from tests.lab.prometheus.exporter import serving

HOSTILE = (
    "</p></title></svg>\"'><script>document.title='run'</script><img src=/fetched onerror=alert(1)>"
    f"<a href=/lure>{{{{7*7}}}}</a>{'W' * 200}"
)
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
LOOK = """return {
    text: document.body.innerText, title: document.title,
    planted: document.querySelectorAll('script, img, a[href*=lure]').length,
    fetched: performance.getEntriesByType('resource').length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
}"""


@contextmanager
def browser(directory):
    """Sends a WebDriver command to a headless Chromium that can look up no name."""
    require(["chromium", "chromedriver"])
    flags = ["--headless", *QUIET.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += [f"--user-data-dir={directory}", *["--no-sandbox"] * (os.geteuid() == 0)]
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        port = next(line for line in driver.stdout if "started successfully" in line).split()[-1].rstrip(".")

        def send(path, body=None, method="POST"):
            request = Request(f"http://127.0.0.1:{port}/session{path}", json.dumps(body or {}).encode(), method=method)
            with build_opener(ProxyHandler({})).open(request, timeout=120) as answer:
                return json.load(answer)["value"]

        try:
            options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
            session = send("", {"capabilities": {"alwaysMatch": options}})["sessionId"]
            try:
                yield lambda command, **body: send(f"/{session}/{command}", body)
            finally:
                send(f"/{session}", method="DELETE")
        finally:
            driver.terminate()


def test_node_text_stays_text_at_both_widths_and_a_click_opens_the_report(rig, tmp_path):
    towers = rig("wrong-link-speed@station-a:rail1")
    record = towers.run()
    found = [each.having(summary=HOSTILE, next=HOSTILE) for each in record.findings]
    hostile = record.model_copy(update={"findings": found, "fabric": HOSTILE, "playbook": HOSTILE})
    towers.runs.all()[0].save(hostile)
    with serving(tmp_path / "runs") as (_, metrics), browser(tmp_path / "profile") as send:
        url = metrics.removesuffix("metrics")
        for width in (1280, 360):
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
            send("goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)
            for path, times in (("runs", 2), ("", 6)):
                send("url", url=url + path)
                seen = send("execute/sync", script=LOOK, args=[])
                assert seen["text"].count(HOSTILE) >= times
                assert (seen["planted"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
                assert seen["title"].endswith("railcheck")
        [link] = send("element", using="link text", value="Report").values()
        send(f"element/{link}/click")
        seen = send("execute/sync", script=LOOK, args=[])
        assert (record.run_id in seen["text"], HOSTILE in seen["text"], seen["planted"]) == (True, True, 0)
