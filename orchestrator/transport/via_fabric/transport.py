"""Logs in and starts commands with Fabric."""

import fabric as fabric_library

from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import Prompter
from orchestrator.transport.connections import Connections
from orchestrator.transport.handshake import Handshake
from orchestrator.transport.passwords import Questions
from orchestrator.transport.route import Hop, Routes
from orchestrator.transport.session import Channel, Receiver
from orchestrator.transport.shell import ShellTransport
from orchestrator.transport.via_fabric.channel import ThreadedChannel
from orchestrator.transport.via_fabric.link import Link
from orchestrator.transport.via_fabric.proof import Authentication, verify_host
from orchestrator.transport.via_fabric.settings import read_settings

_PASSED_ON = ("compress", "disabled_algorithms", "transport_factory")


class FabricTransport(ShellTransport):
    """Without `fabric_config` it reads Fabric's files and environment. Raises `BadSettings`."""

    def __init__(
        self,
        fabric: Fabric,
        *,
        accept_new_host_keys: bool = False,
        prompter: Prompter | None = None,
        fabric_config: fabric_library.Config | None = None,
    ) -> None:
        questions = Questions(prompter)
        routes, sudo_password = read_settings(fabric.ssh, fabric_config)
        connections = Connections(_Paramiko(routes), routes, fabric, questions, accept_new_host_keys)
        super().__init__(connections, fabric.tools.search, questions, sudo_password)


class _Paramiko:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes

    async def dial(self, client: Handshake, tunnel: Link | None) -> Link:
        hop, link = client.hop, Link()
        options = self._routes.defaults(hop).library_options
        try:
            way = await self._way(link, hop, tunnel)
            passed_on = {name: options[name] for name in _PASSED_ON if options.get(name)}
            await link.do(link.greet, hop, way, client.trust.algorithms, passed_on)
            shown = await link.do(link.transport.get_remote_server_key)
            verify_host(client, shown, self._routes.text(hop, "HostKeyAlias") or hop.host)
            await Authentication(link, client, options.get("pkey")).run()
        except BaseException:
            link.close()
            raise
        link.keep_alive()
        return link

    async def start(self, node: str, connection: Link, command: str, receiver: Receiver) -> Channel:
        return ThreadedChannel(node, connection, await connection.do(connection.execute, command), receiver)

    async def _way(self, link: Link, hop: Hop, tunnel: Link | None) -> object:
        if tunnel:
            return await link.do(link.channel_through, tunnel, hop)
        if command := self._routes.proxy_command(hop):
            return await link.do(link.socket_through, command)
        return await link.do(link.socket_to, hop, self._routes.timeout_s(hop))
