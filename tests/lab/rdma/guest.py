"""One QEMU guest: its process, its monitor, and a root shell that owes nothing to the product."""

import io
import json
import re
import socket
import subprocess
import tarfile
import time
import uuid
from pathlib import Path

from tests.lab.rdma.image import USER

BOOT_TIMEOUT_S = 300
COMMAND_TIMEOUT_S = 120
SCRIPTS = Path(__file__).parent / "scripts"
KERNEL_OPTIONS = (
    "root=/dev/vda rw rootfstype=ext4 fsck.mode=skip init=/lab/init console=ttyS0 quiet panic=-1 net.ifnames=0 "
    # The rest only saves time under emulation.
    "norandmaps mitigations=off init_on_alloc=0 apparmor=0 cryptomgr.notests nowatchdog tsc=reliable no_timer_check"
)
NETWORK_MANAGER_CONF = """\
[main]
plugins=keyfile
dns=none
hostname-mode=none
[keyfile]
unmanaged-devices=interface-name:eth0
"""


def netdev(rail):
    """The rail's interface, the same in every guest; eth0 carries SSH."""
    return f"eth{rail + 1}"


def device(rail):
    return f"mlx5_{rail}"


def make_key(path):
    """Write a new key pair and return its public half."""
    for old in (path, path.with_name(f"{path.name}.pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.with_name(f"{path.name}.pub").read_text().strip()


def _pci_slot(rail):
    return f"{0x10 + rail:02x}.0"


class Guest:
    """Its files live in `directory`. Sockets are named relative to it, since their paths are limited to 107 bytes."""

    def __init__(self, name, number, directory, rails, scripts=None):
        """`scripts` is a folder of them that add to the usual ones, or take their place."""
        self._scripts = [*SCRIPTS.glob("*.sh"), *(scripts.glob("*.sh") if scripts else ())]
        self.name = name
        self.rails = rails
        self.number = number
        self.directory = directory
        self.host_key = make_key(directory / f"{name}.host_key")
        self._console = directory / f"{name}.console"
        self._control = f"{name}.control"
        self._children = []
        self._qmp = None
        self._boots = 1

    def mac(self, rail):
        return f"52:54:00:00:{self.number:02x}:{rail + 1:02x}"

    def socket_name(self, rail):
        """Where frames for this guest's port are sent."""
        return f"{self.name}.rail{rail}"

    def cable_to(self, peer, rail, far_rail):
        """The options of a QEMU netdev whose frames go straight to a rail of another guest."""
        near = f"local.type=unix,local.path={self.socket_name(rail)}"
        return f"dgram,{near},remote.type=unix,remote.path={peer.socket_name(far_rail)}"

    def power_on(self, image, cables, login_key, descriptors=()):
        """`cables` has a QEMU netdev's options for each rail, which may name these descriptors."""
        self._write_seed(login_key)
        ours, theirs = socket.socketpair()
        self._console.unlink(missing_ok=True)
        with ours, theirs, self._console.open("ab") as console:
            argv = self._qemu_argv(image, cables, theirs.fileno())
            self._spawn(argv, stdout=console, stderr=console, pass_fds=[theirs.fileno(), *descriptors])
            ours.settimeout(COMMAND_TIMEOUT_S)
            self._qmp = ours.makefile("rw")
        self._execute("qmp_capabilities")

    def ssh_port(self):
        """The loopback port that the kernel chose, so that labs never compete for one."""
        table = self._execute("human-monitor-command", **{"command-line": "info usernet"})
        return int(re.search(r"HOST_FORWARD\]\s+\d+\s+127\.0\.0\.1\s+(\d+)", table)[1])

    def restart(self):
        """Its disk keeps what was written, until it is powered off. `log_in` waits for it."""
        self._execute("set-action", reboot="reset")
        self._boots += 1
        self.run("systemctl reboot")
        login = self._children.pop()
        login.kill()
        login.wait()

    def log_in(self):
        listening = b"Server listening on 0.0.0.0"
        self._wait_for("sshd to listen", lambda: self._console.read_bytes().count(listening) >= self._boots)
        (self.directory / self._control).unlink(missing_ok=True)
        with self._console.open("ab") as console:
            self._spawn(self._ssh_argv("-M", "-N"), stdout=console, stderr=console)
        self._wait_for("the first login", (self.directory / self._control).exists)

    def run(self, command, timeout_s=COMMAND_TIMEOUT_S):
        return subprocess.run(
            [*self._ssh_argv(), command],
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )

    def set_running(self, running):
        self._execute("cont" if running else "stop")

    def set_plugged(self, rail, plugged):
        self._execute("set_link", name=f"rail{rail}", up=plugged)

    def set_slow(self, rail, slow, hold_ms=50):
        self._execute("qom-set", path=f"/objects/slow{rail}", property="interval", value=hold_ms * 1000)
        self._execute("qom-set", path=f"/objects/slow{rail}", property="status", value="on" if slow else "off")

    def power_off(self):
        for child in self._children:
            child.kill()
            child.wait()
        if self._qmp:
            self._qmp.close()

    def _spawn(self, argv, **options):
        """The kernel kills the child when the calling thread ends, however that happens."""
        self._children.append(
            subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **options,
            )
        )

    def _ssh_argv(self, *options):
        return ["ssh", "-F", "ssh_config", "-S", self._control, "-oBatchMode=yes", *options, f"root@{self.name}"]

    def _qemu_argv(self, image, cables, monitor_fd):
        disk = str(image / "disk").replace(",", ",,")
        options = [
            ("-accel", "tcg"),
            ("-m", "768"),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", image / "kernel"),
            ("-initrd", image / "initrd"),
            ("-append", KERNEL_OPTIONS),
            ("-uuid", str(uuid.uuid4())),
            ("-drive", f"file={disk},format=raw,if=virtio,snapshot=on"),
            ("-drive", f"file={self.name}.seed,format=raw,if=virtio,readonly=on"),
            ("-device", "virtio-rng-pci"),
            ("-chardev", f"socket,id=monitor,fd={monitor_fd}"),
            ("-mon", "monitor,mode=control"),
            ("-netdev", "user,id=management,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:22"),
            ("-device", f"virtio-net-pci,netdev=management,romfile=,mac=52:54:00:00:{self.number:02x}:00"),
        ]
        for rail in self.rails:
            options += [
                ("-netdev", f"{cables[rail]},id=rail{rail}"),
                ("-device", f"virtio-net-pci,netdev=rail{rail},romfile=,mac={self.mac(rail)},addr={_pci_slot(rail)}"),
                ("-object", f"filter-buffer,id=slow{rail},netdev=rail{rail},queue=rx,interval=50000,status=off"),
            ]
        return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *(word for pair in options for word in pair)]

    def _write_seed(self, login_key):
        """The tar file that the guest unpacks over its root before anything else."""
        host_key = "etc/ssh/ssh_host_ed25519_key"
        files = {
            **{f"lab/{script.name}": script.read_text() for script in self._scripts},
            "lab/rails": "".join(f"0000:00:{_pci_slot(rail)} {netdev(rail)} {device(rail)}\n" for rail in self.rails),
            "lab/authorized_keys": f"{login_key}\n",
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {self.name}\n",
            "etc/machine-id": f"{uuid.uuid4().hex}\n",
            "etc/sudoers.d/lab": f"Defaults !fqdn\n{USER} ALL=(ALL:ALL) NOPASSWD: ALL\n",
            "etc/NetworkManager/NetworkManager.conf": NETWORK_MANAGER_CONF,
            "etc/ssh/sshd_config.d/lab.conf": f"HostKey /{host_key}\nAuthorizedKeysFile /lab/authorized_keys\n",
            host_key: (self.directory / f"{self.name}.host_key").read_text(),
        }
        with tarfile.open(self.directory / f"{self.name}.seed", "w") as seed:
            for path, text in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(text.encode())
                member.mode = 0o600 if path == host_key else 0o644
                seed.addfile(member, io.BytesIO(text.encode()))

    def _execute(self, command, **arguments):
        try:
            print(json.dumps({"execute": command, "arguments": arguments}), file=self._qmp, flush=True)
            for reply in map(json.loads, self._qmp):
                if "error" in reply:
                    raise self._failure(f"QEMU refused {command}: {reply['error']['desc']}")
                if "return" in reply:
                    return reply["return"]
        except OSError as error:
            raise self._failure(f"lost the QEMU monitor: {error}") from error
        raise self._failure("QEMU has ended")

    def _wait_for(self, what, done):
        deadline = time.monotonic() + BOOT_TIMEOUT_S
        while not done():
            if time.monotonic() > deadline or any(child.poll() is not None for child in self._children):
                raise self._failure(f"gave up waiting for {what}")
            time.sleep(0.1)

    def _failure(self, message):
        return RuntimeError(f"{self.name}: {message}. Console:\n{self._console.read_text(errors='replace')[-3000:]}")
