"""What `context/prepare` sends is a function of the agent's history, the call's options and the stored cuts."""
