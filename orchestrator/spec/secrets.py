"""Hides the values of environment variables and options, unless they are known to be harmless.

A fabric holds a mark in place of each, so no command, record or message that is made from it can hold the value.
Only the way to a real node puts the value back.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any

_SWITCH = re.compile(r"-?\d{0,2}|true|false|yes|no|on|off", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d{1,12}|0x[0-9a-f]{1,8}", re.IGNORECASE)
# Names, paths and lists of them. There is no room here for a login, a query or a further NAME=VALUE.
_PLAIN = re.compile(r"[=^]*[\w.,:;/%+^ -]*")
_OPTION_VALUE = re.compile(r"[\w.,:/#%+&|*\[\] -]*(=-?[\d:,-]+|@sha256:[0-9a-f]+)?")
_COMPONENTS = re.compile(r"[a-z0-9_.,/^-]*")

_TUNING = ("NCCL_", "CUDA_", "UCX_", "MLX5_", "RDMAV_", "SHARP_COLL_", "OMP_", "FI_")
_MCA = ("OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_")
_VARIABLES = """
    PATH LD_LIBRARY_PATH LD_PRELOAD TMPDIR LANG LC_ALL OPAL_PREFIX MPI_HOME NCCL_HOME CUDA_HOME CUDA_PATH
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_MODULE_LOADING NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES
    MELLANOX_VISIBLE_DEVICES UCX_TLS UCX_NET_DEVICES FI_PROVIDER
    NCCL_ALGO NCCL_PROTO NCCL_IB_HCA NCCL_IB_ADDR_FAMILY NCCL_IB_ADDR_RANGE NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY
    NCCL_OOB_NET_IFNAME NCCL_NET NCCL_NET_PLUGIN NCCL_TUNER_PLUGIN NCCL_NET_GDR_LEVEL NCCL_NET_MERGE_LEVEL
    NCCL_P2P_LEVEL
    NCCL_DEBUG NCCL_DEBUG_SUBSYS NCCL_DEBUG_FILE NCCL_TOPO_FILE NCCL_TOPO_DUMP_FILE NCCL_GRAPH_FILE NCCL_CONF_FILE
    NCCL_LAUNCH_MODE NCCL_TESTS_SPLIT
"""


@dataclass(frozen=True)
class Program:
    """As much of a program's command line as is known."""

    flags: str = ""
    """The options that take no value."""
    options: str = ""
    """Those whose value is harmless."""
    operands: int = 0
    """How many harmless words, such as `run` and an image, come before the command that it starts."""


_ENGINE = Program(
    "--rm --privileged --init --read-only --interactive --tty -i -t -it",
    "--gpus --network --net --ipc --pid --uts --ulimit --device --cap-add --volume -v --shm-size --workdir -w --runtime"
    " --name --entrypoint --userns --cpuset-cpus --cpuset-mems --env-file --pull",
    2,
)
_APPTAINER = Program("--nv --nvccli --cleanenv --contain --containall --no-home", "--bind -B --pwd --env-file", 2)
PROGRAMS = {
    **dict.fromkeys(("docker", "podman", "nerdctl"), _ENGINE),
    **dict.fromkeys(("apptainer", "singularity"), _APPTAINER),
    "enroot": Program("--root -r --rw -w", "--mount -m --conf -c", 2),
    "numactl": Program("--localalloc -l", "--cpunodebind -N --membind -m --physcpubind -C --interleave -i --preferred"),
    "taskset": Program("--cpu-list -c", "", 1),
    "nice": Program("", "-n --adjustment"),
    "sudo": Program("-n -E", "-u"),
    "env": Program("-i", "-u"),
}
SLURM = Program(
    options="--constraint -C --partition -p --account -A --qos -q --reservation --gres --gpus -G --gpus-per-node"
    " --gpus-per-task --gpu-bind --cpu-bind --mem-bind --cpus-per-task -c --mem --exclude -x --time -t --switches"
    " --segment --network --mpi --wckey --job-name -J --chdir -D --container-image --container-mounts"
    " --container-name --container-workdir"
)


def trivial(value: str) -> bool:
    """Too short to keep anything with."""
    return bool(_SWITCH.fullmatch(value))


def variable(name: str, value: str) -> bool:
    if name in _VARIABLES.split():
        return bool(_PLAIN.fullmatch(value))
    if name.startswith(_MCA):
        return bool(_COMPONENTS.fullmatch(value))
    return trivial(value) or bool(name.startswith(_TUNING) and _NUMBER.fullmatch(value))


def argument(value: str) -> bool:
    """Of a known option, or a known operand."""
    return bool(_OPTION_VALUE.fullmatch(value))


KEYS = ("env", "notify", "prefix", "run", "salloc", "srun")
"""Those of a file under which a secret may stand."""
_OPTION = re.compile(r"--[a-z][a-z-]*|-[A-Za-z]")
_SETS_VARIABLE = ("-e", "--env", "--setenv")
_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")
_MARK = "<hidden $"
_DISTINCTIVE_LETTERS, _DISTINCTIVE_DIGITS, _DISTINCTIVE_MIXED = 8, 12, 5
_PATH = re.compile(r"/(opt|usr|lib|lib64|bin|etc|dev|var|tmp|home|root|mnt|srv|data|scratch)(/|$)")
_PIECE = re.compile(r"[\w+-]{8,}")


@dataclass(frozen=True)
class Secret:
    before: str = field(repr=False)
    """What stands before it in a command, such as `NAME=`."""
    value: str = field(repr=False)
    saved: float = field(compare=False)
    """When its file was last saved. No trace of a value is stored, so only this shows that it may have changed."""


def holds_mark(text: str) -> bool:
    """Also for a stored fabric, which has the marks and not the secrets."""
    return _MARK in text


def distinctive(value: str) -> list[str]:
    """The value and its pieces, such as the password of a URL, unless a tool may well print them by chance."""

    def rare(text: str) -> bool:
        if text.replace(".", "").isdecimal():
            return len(text) >= _DISTINCTIVE_DIGITS
        return len(text) >= (_DISTINCTIVE_LETTERS if text.isalpha() else _DISTINCTIVE_MIXED)

    return [] if _PATH.match(value) else list(filter(rare, (value, *_PIECE.findall(value))))


@dataclass(frozen=True)
class Hider:
    key: str
    """Where the file has the values."""
    saved: float
    secrets: dict[str, Secret]
    """What is taken out is added here, by its mark."""

    def env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: self._variable(name, value) for name, value in env.items()}

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        """The first word is a program, which has to be looked for by its name."""
        return (words[0], *self._arguments(words)) if words else ()

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Of a check, whose program and environment are under `run` and `env`."""
        hidden = dict(settings)
        if isinstance(words := settings.get("run"), list):
            hidden["run"] = list(self.command(list(map(str, words))))
        if isinstance(env := settings.get("env"), dict):
            hidden["env"] = self.env({name: str(value) for name, value in env.items()})
        return hidden

    def slurm_options(self, options: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(self._slurm_option, options))

    def _arguments(self, words: Sequence[str]) -> Iterator[str]:
        name = words[0].rpartition("/")[2]
        program = PROGRAMS.get(name, Program())
        operands, option = program.operands, ""
        for before, word in pairwise(words):
            head, equals, value = word.partition("=")
            if word in program.flags.split():
                option = ""
                yield word
            elif _OPTION.fullmatch(head):
                option = "" if equals else head
                yield head + equals + (value and self._value(program, head, "=", value))
            elif option:
                # If an unknown option took no value, this was an operand, and what follows can no longer be told.
                operands *= option in (*program.options.split(), *_SETS_VARIABLE)
                yield self._value(program, option, " ", word)
                option = ""
            elif operands and not word.startswith("-") and argument(word):
                operands -= 1
                yield word
            elif name == "env" and equals:
                yield self._setting(word, f"{before} ")
            elif (name := word.rpartition("/")[2]) in PROGRAMS and argument(word):
                program = PROGRAMS[name]
                operands = program.operands
                yield word
            else:
                name, program, operands = "", Program(), 0
                yield word if trivial(word) else self._hide("word", f"{before} ", word)

    def _value(self, program: Program, option: str, joint: str, value: str) -> str:
        if option in _SETS_VARIABLE and "=" in value.rstrip("="):
            return self._setting(value, option + joint)
        known = option in program.options.split() and argument(value)
        return value if known or trivial(value) else self._hide(option.lstrip("-"), option + joint, value)

    def _slurm_option(self, word: str) -> str:
        option, joint, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        if option != "--export":
            return option + joint + self._value(SLURM, option, joint, value)

        def item(found: re.Match[str]) -> str:
            # Without a value it names a variable to pass on, unless it is the rest of a value that holds a comma.
            named = re.fullmatch(r"[A-Z_][A-Z0-9_]*", found[0]) and "=" not in value[: found.start()]
            return found[0] if named else self._setting(found[0], ",")

        return option + joint + _ITEM.sub(item, value)

    def _setting(self, text: str, before: str) -> str:
        name, equals, value = text.partition("=")
        if equals and value.strip("=") and _VARIABLE.fullmatch(name):
            return f"{name}={self._variable(name, value)}"
        return self._hide("word", before, text)

    def _variable(self, name: str, value: str) -> str:
        return value if variable(name, value) else self._hide(name, f"{name}=", value)

    def _hide(self, name: str, before: str, value: str) -> str:
        secret = Secret(before, value, self.saved)
        # The $ keeps it out of mpirun's MCA variables, which a shell reads within double quotes.
        marks = (f"{_MARK}{name} of {self.key}{f' {number}' if number > 1 else ''}>" for number in count(1))
        return next(mark for mark in marks if self.secrets.setdefault(mark, secret) == secret)
