"""A session is the sum of its events: `events` makes them, and `state` applies them."""
