"""Sub-agents: one loop, on the sessions, fit and guards that every client uses."""
