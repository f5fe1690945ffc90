"""FRR, which is the BGP of Cumulus Linux and SONiC."""

import re

from parsers.switch import BgpSession
from parsers.switch_queries import Facts, Query, anywhere, count, document, word


def sessions(output: str) -> Facts:
    """`peerState` stays OK while a session is down, so `state` decides. Each address family lists a session again."""
    found = {}
    summary = document(output)
    tables = list(anywhere(summary, "peers"))
    if not tables and any(summary.values()):
        raise ValueError("no peers")
    for peer, entry in (each for table in tables for each in table.items()):
        port = re.sub(r"\.\d+$", "", peer) if entry.get("idType") == "interface" else None
        session = BgpSession(peer, word(entry["state"]) or "", count(entry.get("connectionsDropped")), port)
        found[peer, session.state] = session
    return Facts(switch={"bgp": tuple(found.values())})


BGP = Query(
    "vtysh -c 'show bgp vrf all summary json'",
    sessions,
    ("bgp",),
    sudo=True,
    means_none=("bgpd is not running", "failed to connect to any daemons"),
)
