"""Python client and command line for ullage."""
