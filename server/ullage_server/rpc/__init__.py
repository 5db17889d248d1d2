"""JSON-RPC and LSP. The only package that knows either."""
