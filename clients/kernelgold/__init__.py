"""The kernelgold client and agent."""

from typing import TYPE_CHECKING, Any

from kernelgold.errors import KernelsError, ServerError, UnreachableError
from kernelgold.progress import Progress
from kernelgold_goldens.errors import KernelgoldError

if TYPE_CHECKING:
    from kernelgold.client import Client

__all__ = ["Client", "KernelgoldError", "KernelsError", "Progress", "ServerError", "UnreachableError"]


def __getattr__(name: str) -> Any:
    """pytest imports this package at every start, for the plugin, and must not pay for the client."""
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kernelgold.client import Client

    return Client
