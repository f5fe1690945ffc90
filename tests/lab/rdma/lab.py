"""Guests joined by Soft-RoCE rails, and the faults that can be put between them."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab.rdma.guest import BOOT_TIMEOUT_S, COMMAND_TIMEOUT_S, SCRIPTS, Guest, device, make_key, netdev
from tests.lab.rdma.image import USER, cached_image
from tests.lab.rdma.switch import switch_ports

NODES = ("station-a", "station-b")
PROGRAMS = ("qemu-system-x86_64", "setpriv", "ssh", "ssh-keygen")
MTU = 9000


class Lab:
    """A context manager. The guests live no longer than the thread that enters it.

    Two are cabled to each other, and more to a switch on each rail.
    """

    user = USER
    extra_packages = ()
    scripts = None
    netdev = staticmethod(netdev)
    device = staticmethod(device)

    def __init__(self, directory, nodes=NODES, rails=2):
        self.nodes, self.rails = nodes, tuple(range(rails))
        self.directory = Path(directory).resolve()
        self.ssh_config = self.directory / "ssh_config"
        self._guests = {}
        self._crossed = False

    def __enter__(self):
        image = cached_image(self.extra_packages)
        login_key = make_key(self.directory / "login_key")
        self._guests = {
            name: Guest(name, number, self.directory, self.rails, self.scripts)
            for number, name in enumerate(self.nodes)
        }
        try:
            self._cable(image, login_key)
            self._write_ssh_config()
            for guest in self._guests.values():
                guest.log_in()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for guest in self._guests.values():
            guest.power_off()

    def run(self, node, command, timeout_s=COMMAND_TIMEOUT_S):
        """Run shell text as root and return the CompletedProcess, whatever its exit status."""
        return self._guests[node].run(command, timeout_s)

    def sh(self, node, command, timeout_s=COMMAND_TIMEOUT_S):
        """Run shell text as root and return its standard output. It has to succeed."""
        done = self.run(node, command, timeout_s)
        if done.returncode:
            raise RuntimeError(f"{node}: `{command}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def processes(self, node):
        """The command lines of all that runs on the node, apart from the kernel and the lab itself."""
        return [line.partition(" ")[2] for line in self.sh(node, "sh /lab/strays.sh").splitlines()]

    def mac(self, node, rail):
        return self._guests[node].mac(rail)

    def address(self, node, rail):
        """The address that `configure` gives."""
        return f"192.168.{100 + rail}.{self._guests[node].number + 1}"

    def inventory(self):
        """The text of an inventory for this lab, with the default limits. More top-level keys can be appended."""
        config = str(self.ssh_config).replace("'", "''")
        rails = "".join(f"  - {{device: {device(rail)}, subnet: 192.168.{100 + rail}.0/24}}\n" for rail in self.rails)
        return (
            f"platform: generic\nssh: {{config: '{config}'}}\nnodes: [{', '.join(self.nodes)}]\n"
            f"rails:\n{rails}speed: 400 Gb/s\nmtu: {MTU}\n"
        )

    def reset(self):
        """Make the guests fresh from the box: undo every fault and network setting, and end every process."""
        if self._crossed:
            self.cross_rails()
        for guest in self._guests.values():
            guest.set_running(True)
            for rail in self.rails:
                guest.set_plugged(rail, True)
                guest.set_slow(rail, False)
        self.on_all(lambda node: "sh /lab/reset.sh")

    def configure(self):
        """Address every rail and bring it up with jumbo frames."""
        self.on_all(
            lambda node: " && ".join(
                f"ip address replace {self.address(node, rail)}/24 dev {netdev(rail)}"
                f" && ip link set {netdev(rail)} mtu {MTU} up"
                for rail in self.rails
            )
        )
        # The kernel takes up to a second to call a port up that has carrier.
        lagging = "grep -q 1 /sys/class/net/{0}/carrier && grep -q down /sys/class/net/{0}/operstate"
        wait = "; ".join(f"while {lagging.format(netdev(rail))}; do sleep 0.1; done" for rail in self.rails)
        self.on_all(lambda node: wait)

    def cross_rails(self):
        """Swap the two plugs at one node."""
        # QEMU looks up the far socket's path for every frame, so swapping the files takes effect at once.
        for guest in self._guests.values():
            first, second = (self.directory / guest.socket_name(rail) for rail in self.rails)
            spare = first.rename(self.directory / "spare")
            second.rename(first)
            spare.rename(second)
        self._crossed = not self._crossed
        self.on_all(lambda node: " && ".join(f"ip neigh flush dev {netdev(rail)}" for rail in self.rails))

    def pull_cable(self, rail):
        """Unplug the cable that starts at this rail of the first node. Both of its ends lose carrier."""
        self._set_plugged(rail, False)

    def plug_cable(self, rail):
        self._set_plugged(rail, True)

    def set_speed(self, node, rail, mbps):
        """Change the speed that one port reports."""
        self.sh(node, f"ethtool -s {netdev(rail)} speed {mbps:d} duplex full autoneg off")

    def set_mtu(self, node, rail, mtu):
        self.sh(node, f"ip link set {netdev(rail)} mtu {mtu:d}")

    def slow_port(self, node, rail, hold_ms):
        """Hold the frames of one port of a switch for up to this long."""
        self._guests[node].set_slow(rail, True, hold_ms)

    def slow_rail(self, rail):
        """Cut a rail's bandwidth both ways by holding frames for up to 50 ms, with no loss and no other sign."""
        self._guests[NODES[0]].set_slow(rail, True)

    def mend_rail(self, rail):
        self._guests[NODES[0]].set_slow(rail, False)

    def stop_guest(self, node):
        """Freeze a guest: its SSH port accepts and then says nothing, and its peer keeps carrier."""
        self._guests[node].set_running(False)

    def pose_as_systemd(self):
        """For tests of the files that --persist writes, which it does only where they would be read at boot."""
        self.on_all(lambda node: "mkdir -p /run/systemd/system")

    def start_network_manager(self, node):
        """Hand the rails to NetworkManager, which keeps asking for DHCP leases that never come."""
        self.sh(node, "sh /lab/network-manager.sh")

    def _cable(self, image, login_key):
        (self._cable_directly if len(self.nodes) == 2 else self._cable_to_switches)(image, login_key)

    def _cable_directly(self, image, login_key):
        first, second = self._guests.values()
        for guest, peer in ((first, second), (second, first)):
            guest.power_on(image, [guest.cable_to(peer, rail, rail) for rail in self.rails], login_key)

    def _cable_to_switches(self, image, login_key):
        taps = switch_ports(len(self.nodes), self.rails, MTU)
        try:
            for guest in self._guests.values():
                own = [taps[guest.number, rail] for rail in self.rails]
                guest.power_on(image, [f"tap,fd={tap}" for tap in own], login_key, own)
        finally:
            for tap in taps.values():
                os.close(tap)

    def _set_plugged(self, rail, plugged):
        first, second = self._guests.values()
        first.set_plugged(rail, plugged)
        second.set_plugged(1 - rail if self._crossed else rail, plugged)

    def on_all(self, command_for, timeout_s=COMMAND_TIMEOUT_S):
        """Run each node's shell text, all at once, and return what they printed."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda node: self.sh(node, command_for(node), timeout_s), self.nodes))

    def _write_ssh_config(self):
        ports = {name: guest.ssh_port() for name, guest in self._guests.items()}
        (self.directory / "known_hosts").write_text(
            "".join(f"[127.0.0.1]:{port} {self._guests[name].host_key}\n" for name, port in ports.items())
        )
        directory = str(self.directory).replace("%", "%%")
        self.ssh_config.write_text(
            "".join(
                f"Host {name}\n  HostName 127.0.0.1\n  Port {port}\n  User {USER}\n"
                f'  IdentityFile "{directory}/login_key"\n  IdentitiesOnly yes\n'
                f'  UserKnownHostsFile "{directory}/known_hosts"\n'
                for name, port in ports.items()
            )
        )


class SystemdLab(Lab):
    """Guests that boot with systemd and udev, and can be restarted. They cannot be `reset`."""

    scripts = SCRIPTS / "systemd"

    def __enter__(self):
        super().__enter__()
        self.await_boot()
        return self

    def restart(self):
        for guest in self._guests.values():
            guest.restart()
        for guest in self._guests.values():
            guest.log_in()
        self.await_boot()

    def await_boot(self):
        self.on_all(lambda node: "systemctl is-system-running --wait || true", BOOT_TIMEOUT_S)


class RingLab(Lab):
    """Three guests, with rail 0 of each cabled to rail 1 of the next. Nothing addresses them but railcheck."""

    def __init__(self, directory):
        super().__init__(directory, nodes=("a", "b", "c"))

    def inventory(self):
        config = str(self.ssh_config).replace("'", "''")
        rails = ", ".join(f"{{device: {device(rail)}}}" for rail in self.rails)
        return (
            f"platform: generic\nssh: {{config: '{config}'}}\nnodes: [{', '.join(self.nodes)}]\n"
            f"topology: ring\nrails: [{rails}]\nsubnet: 192.168.96.0/20\nspeed: 400 Gb/s\nmtu: {MTU}\n"
        )

    def _cable(self, image, login_key):
        guests = list(self._guests.values())
        for number, guest in enumerate(guests):
            following, previous = guests[(number + 1) % len(guests)], guests[number - 1]
            guest.power_on(image, [guest.cable_to(following, 0, 1), guest.cable_to(previous, 1, 0)], login_key)
