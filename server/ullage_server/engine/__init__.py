"""Pure and synchronous: no IO, clock or event loop."""
