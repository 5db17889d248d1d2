"""A session is the sum of its events: `commands` makes them, and `state` applies them."""
