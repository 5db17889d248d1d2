"""A conversation and its messages, as the rest of the engine sees them in every format."""
