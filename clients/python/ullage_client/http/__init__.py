"""One line that puts an existing agent under ullage. What it knows of providers is in the protocol's table."""

from ullage_client.http.async_transport import AsyncTransport, async_http_client
from ullage_client.http.botocore_hook import hook_botocore
from ullage_client.http.options import Options
from ullage_client.http.sync_transport import Transport, http_client

__all__ = ["AsyncTransport", "Options", "Transport", "async_http_client", "hook_botocore", "http_client"]
