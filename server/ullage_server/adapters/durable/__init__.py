"""What executes a sub-agent's run: this process, or DBOS."""
