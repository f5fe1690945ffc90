import asyncio
from contextlib import asynccontextmanager

import pytest

from orchestrator.spec.fabric import Fabric, Ssh, Tools
from orchestrator.topology.model import Node
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.choose import over_ssh
from orchestrator.transport.requests import Command, Server

TRANSPORTS = ("asyncssh", "fabric", "openssh")
"""Every test runs once for each."""

WHOAMI = Command(("id", "-un"))
WHOAMI_AS_ROOT = Command(("id", "-un"), sudo=True)


@asynccontextmanager
async def connect(kind, config, names, *, user=None, key=None, known_hosts=None, search=(), **options):
    fabric = Fabric(
        name="lab",
        platform="generic",
        playbook="none",
        nodes=tuple(Node(name=name, host=name, user=user) for name in names),
        ssh=Ssh(config=config, key=key, known_hosts=known_hosts, transport=kind),
        tools=Tools(search=search),
    )
    transport = over_ssh(fabric, **options)
    try:
        yield transport
    finally:
        await transport.close()


async def says(transport, node="n1", request=WHOAMI):
    [output] = await transport.run(node, [request])
    assert output.ok, output
    return output.stdout.strip()


async def refusal(transport, node="n1"):
    with pytest.raises(NodeUnavailable) as caught:
        await transport.run(node, [WHOAMI])
    assert caught.value.node == node
    return caught.value


def server(port, **options):
    """Like perftest, it serves its first client and no other."""
    code = "$s = IO::Socket::INET->new(Listen => 1, LocalPort => shift) or die; print $s->accept->getline"
    return Server(Command(("perl", "-MIO::Socket::INET", "-e", code, str(port)), **options), port)


def client(port):
    return Command(("bash", "-c", f"echo {port} >/dev/tcp/127.0.0.1/{port}"))


class Person:
    """A prompter that gives set answers, and keeps the questions."""

    def __init__(self, *answers, delay_s=0.1):
        self.answers = list(answers)
        self.delay_s = delay_s
        self.questions = []

    async def secret(self, question):
        self.questions.append(question)
        await asyncio.sleep(self.delay_s)
        return self.answers.pop(0)

    confirm = secret
