"""Python client and command line for ullage."""

from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Client", "Disconnected", "Progress"]

if TYPE_CHECKING:
    from ullage_client.async_client import AsyncClient
    from ullage_client.connection import Progress
    from ullage_client.sync_client import Client
    from ullage_client.transport import Disconnected
else:
    # Loaded on first use: the typed clients need pydantic, which a one-shot command cannot afford.
    _MODULES = {
        "AsyncClient": "async_client",
        "Client": "sync_client",
        "Disconnected": "transport",
        "Progress": "connection",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
