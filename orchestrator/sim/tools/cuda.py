"""What every CUDA program sees of a node."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from orchestrator.sim.model import Gpu, Host


def visible_gpus(host: Host, env: Mapping[str, str]) -> list[Gpu]:
    """CUDA_VISIBLE_DEVICES holds ordinals or the starts of UUIDs. CUDA stops at the first that it cannot use."""
    if "CUDA_VISIBLE_DEVICES" not in env:
        return host.gpus
    visible: list[Gpu] = []
    for word in env["CUDA_VISIBLE_DEVICES"].split(","):
        named = [gpu for n, gpu in enumerate(host.gpus) if word == str(n) or (word[4:] and gpu.uuid.startswith(word))]
        if len(named) != 1:
            break
        visible += named
    return visible


@contextmanager
def working(gpus: Sequence[Gpu]) -> Iterator[None]:
    for gpu in gpus:
        gpu.benchmarks += 1
    try:
        yield
    finally:
        for gpu in gpus:
            gpu.benchmarks -= 1
