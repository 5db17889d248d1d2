"""Results as text for a terminal: pure functions of a method's JSON, a width, and whether to use colour."""
