"""`notify`."""

from pathlib import Path

from orchestrator.cli import output
from orchestrator.launch.errors import EXIT
from orchestrator.launch.notifying import Notifier, no_hook
from orchestrator.launch.request import INVENTORY, Request
from orchestrator.launch.run import fabric_for
from orchestrator.record.run import Delivery
from orchestrator.spec.notify import load_hook
from orchestrator.store.runs import Runs
from orchestrator.views import terminal, words


def notify(inventory: Path | None, runs_dir: Path, test: bool, as_json: bool) -> int:
    hook = load_hook(inventory or INVENTORY)
    if test or not hook:
        fabric_for(Request(inventory=inventory))  # It says what is wrong with the file, which `load_hook` overlooks.
    if not hook:
        raise no_hook(inventory or INVENTORY)
    notifier = Notifier(hook, Runs(runs_dir))
    each = [notifier.test()] if test else notifier.catch_up().values()
    whole = Delivery(sent=any(one.sent for one in each), error=next((one.error for one in each if one.error), None))
    if whole.error:
        output.note(words.delivery(whole))
    output.answer(whole, [] if whole.error else [terminal.text(words.delivery(whole))], as_json=as_json)
    return EXIT["incomplete"] if whole.error else 0
