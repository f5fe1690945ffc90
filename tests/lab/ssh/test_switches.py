"""Commands to a switch, whose login may be a command line of its own."""

from contextlib import asynccontextmanager

import pytest

from orchestrator.spec.fabric import Fabric, Ssh, SwitchLogin
from orchestrator.transport.base import NodeUnavailable
from orchestrator.transport.choose import connect
from orchestrator.transport.requests import Show
from tests.lab.ssh.support import Person
from tests.transport.support import synchronous

pytestmark = pytest.mark.gate

# sshd starts a user's shell with -c and the line.
COMMAND_LINE = """#!/bin/sh
case $2 in
'show version | json') echo '{"version": "é"}' ;;
'show connection') echo "$SSH_CONNECTION" ;;
'show clock') exec cat /run/never ;;
*) echo "% Invalid input: $2"; echo complaint >&2; exit 1 ;;
esac
"""
VERSION, BIT_ERRORS = Show(("show version | json",)), Show(("l1-show all -p",), sudo=True)


@pytest.fixture
def switch(network):
    switch = network.add_host("sw1")
    switch.write("/opt/Cli", COMMAND_LINE, "755")
    switch.sh("mkfifo /run/never; sed -i 's/pam_unix.so/& nodelay/' /etc/pam.d/common-auth")
    return switch


@pytest.fixture
def reach(network, switch, kind):
    @asynccontextmanager
    async def reaching(prompter=None):
        ssh = Ssh(config=network.ssh_config, transport=kind)
        login = SwitchLogin(os="eos", ssh=ssh, user="admin", hosts={"leaf0": switch.address})
        fabric = Fabric(name="lab", platform="generic", playbook="none", nodes=(), switch_login=login)
        transport = connect(fabric, accept_new_host_keys=False, prompter=prompter)
        try:
            yield transport
        finally:
            await transport.close()

    return reaching


@synchronous
async def test_each_line_reaches_the_switch_s_own_command_line_as_it_is(switch, reach):
    switch.add_user("admin", shell="/opt/Cli")
    async with reach() as transport:
        hung, wrong, *good = await transport.run(
            "leaf0", [Show(("show clock",), 0.2), Show(("show x",)), *[VERSION] * 12]
        )
    assert (hung.ending, hung.exit_status) == ("deadline", None)
    assert (wrong.stdout, wrong.stderr, wrong.exit_status) == ("% Invalid input: show x\n", "complaint\n", 1)
    assert [(each.stdout, each.ok) for each in good] == [('{"version": "é"}\n', True)] * 12


@synchronous
async def test_quick_commands_side_by_side_never_cost_the_connection(switch, reach):
    switch.add_user("admin", shell="/opt/Cli")
    async with reach() as transport:
        outputs = await transport.run("leaf0", [Show(("show connection",))] * 200)
    assert len({output.stdout for output in outputs}) == 1 and outputs[0].ok


@synchronous
async def test_a_switch_that_hangs_is_not_asked_everything_in_turn(switch, reach):
    switch.add_user("admin", shell="/opt/Cli")
    async with reach() as transport:
        outputs = await transport.run("leaf0", [Show(("show clock",), 0.2)] * 30)
    assert {output.ending for output in outputs} == {"deadline"}
    assert 4 <= sum(output.duration_s > 0 for output in outputs) < 8


@synchronous
async def test_a_changed_host_key_is_refused(switch, reach):
    switch.add_user("admin", shell="/opt/Cli")
    switch.new_host_key()
    switch.start_sshd()
    async with reach() as transport:
        with pytest.raises(NodeUnavailable) as caught:
            await transport.run("leaf0", [VERSION])
    assert (caught.value.node, caught.value.cause) == ("leaf0", "host-key-changed")


@synchronous
async def test_switches_have_a_password_of_their_own_for_login_and_sudo(switch, reach, monkeypatch):
    switch.add_user("admin", password="s3cret", sudo="password", key=False)
    switch.write("/opt/l1-show", "#!/bin/sh\nid -un\n", "755")
    switch.sh("sed -i 's|secure_path=|&/opt:|' /etc/sudoers")
    monkeypatch.setenv("RAILCHECK_SSH_PASSWORD", "s3cret")
    async with reach() as transport:
        with pytest.raises(NodeUnavailable, match="RAILCHECK_SWITCH_PASSWORD"):
            await transport.run("leaf0", [BIT_ERRORS])
    monkeypatch.setenv("RAILCHECK_SWITCH_PASSWORD", "s3cret")
    async with reach() as transport:
        [output] = await transport.run("leaf0", [BIT_ERRORS])
    assert (output.stdout, output.stderr, output.ok) == ("root\n", "", True)


@synchronous
async def test_a_wrong_password_for_sudo_is_tried_once(switch, reach):
    switch.add_user("admin", password="s3cret", sudo="password")
    async with reach(person := Person("wrong")) as transport:
        outputs = await transport.run("leaf0", [BIT_ERRORS] * 3)
    assert [output.ending for output in outputs] == ["no-root"] * 3
    assert sum("incorrect password" in output.stderr for output in outputs) == 1
    assert person.questions == ["Password for sudo on the switches"]
