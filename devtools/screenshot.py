"""Makes the dashboard's picture from a simulated run of two towers, with one dirty optic.

python -m devtools.screenshot docs/dashboard.svg
"""

import re
import sys
import tempfile
from pathlib import Path

from orchestrator.tui import app
from tests.tui.driving import demo, drive, ends


def main(output):
    async def script(pilot):
        await ends(pilot)
        # The picture would otherwise fetch its font from the network.
        output.write_text(re.sub(r"@font-face \{.*?\}", "", pilot.app.export_screenshot(), flags=re.S), "utf-8")

    with tempfile.TemporaryDirectory() as name:
        drive(app.for_new_run(demo(Path(name), "dirty-optic-ber@station-a:rail1")), script, size=(132, 31))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
