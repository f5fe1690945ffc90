"""cma_roce_tos -d DEVICE."""

from parsers.errors import NotThisTool
from parsers.lines import first_int, split


def parse(text: str) -> int:
    """The type-of-service byte that rdma_cm connections get by default."""
    tos = first_int(r"^([0-9]{1,3})$", split(text).whole)
    if tos is None or tos > 255:
        raise NotThisTool("cma_roce_tos")
    return tos
