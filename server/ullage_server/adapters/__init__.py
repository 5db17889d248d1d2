"""The outside world, behind the runtime's ports."""
