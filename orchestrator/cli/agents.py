"""`mcp`."""

import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from orchestrator.checks.catalog import CATALOG
from orchestrator.cli import signals
from orchestrator.launch.errors import Refusal
from orchestrator.launch.request import Request
from orchestrator.mcp.tools import Tools
from orchestrator.spec.load import load_playbook


def mcp(fixed: Request, playbooks: Sequence[Path], allow_apply: bool, allow_drills: bool) -> int:
    try:
        from orchestrator.mcp.server import serve
    except ImportError as error:
        message = f"This needs the MCP SDK ({error}). Install it with: pip install 'railcheck[mcp]'"
        raise Refusal("not-installed", message) from error
    for path in playbooks:
        load_playbook(str(path.absolute()), CATALOG)
    tools = Tools(fixed, playbooks, allow_apply, allow_drills)
    endings: SimpleQueue[Exception | None] = SimpleQueue()

    def serving() -> None:
        try:
            asyncio.run(serve(tools))
        except Exception as error:
            endings.put(error)
        else:
            endings.put(None)

    # Reading standard input cannot be cancelled, so it is left to a thread that a signal need not wait for.
    with signals.caught_by(lambda: endings.put(None)) as caught:
        threading.Thread(target=serving, daemon=True).start()
        failure = endings.get()
        tools.background.close()
    if caught:
        # An ordinary exit would wait for the SDK's reader, and so for the client's next line.
        os._exit(caught[0])
    if failure:
        raise failure
    return 0
