"""NetworkManager's nmcli."""

import re

from parsers.errors import NotThisTool

_DEVICE = re.compile(
    r"((?:[^\s:\\]|\\.)++):"
    r"((?:unknown|unmanaged|unavailable|disconnected|connecting|connected|deactivating|connection failed)(?: \(.*\))?)"
)


def parse_devices(text: str) -> dict[str, str]:
    """Read `nmcli -t -f DEVICE,STATE device status`: each device's state, such as "connected (externally)"."""
    rows = [found for line in text.split("\n")[:-1] if (found := _DEVICE.fullmatch(line.strip()))]
    if not rows:
        raise NotThisTool("nmcli device status")
    return {re.sub(r"\\(.)", r"\1", row[1]): row[2] for row in rows}
