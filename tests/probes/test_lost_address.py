"""An address can go between any two commands. Whatever fails then, the finding is the address."""

from contextlib import asynccontextmanager

import pytest

from orchestrator.transport.requests import Command

INVENTORY = "platform: generic\nnodes: [a, b]\nrails: [{device: mlx5_0, subnet: 192.168.100.0/24}]\n"


class Wiper:
    """The simulator, where node b loses its rail's address just before the nth batch that it gets."""

    def __init__(self, inner, netdev, nth):
        self.inner, self.left = inner, nth
        self.wipe = Command(("ip", "addr", "del", "192.168.100.2/24", "dev", netdev), sudo=True)
        self.close = inner.close

    async def count(self, node):
        self.left -= node == "b"
        if node == "b" and self.left == 0:
            await self.inner.run(node, [self.wipe])

    async def run(self, node, requests, **options):
        await self.count(node)
        return await self.inner.run(node, requests, **options)

    @asynccontextmanager
    async def serve(self, node, servers):
        await self.count(node)
        async with self.inner.serve(node, servers) as serving:
            yield serving


@pytest.mark.parametrize("check", ["roce", "jumbo-ping", "write-bw", "write-lat"])
def test_an_address_that_goes_at_any_moment_is_the_only_finding(rig, check):
    netdev = rig(inventory=INVENTORY).run(["check: link"]).facts["b:rail0"]["netdev"]
    seen = set()
    for nth in range(1, 100):
        fabric = rig(inventory=INVENTORY)
        fabric.transport = Wiper(fabric.transport, netdev, nth)
        record = fabric.run(["check: addressing", f"check: {check}, needs: [1]"])
        if fabric.transport.left > 0:
            break
        seen.add(tuple((finding.cause, finding.parts) for finding in record.findings))
    assert seen - {()} == {((cause, ("b:rail0",)),) for cause in ("unconfigured", "address-wiped")}
