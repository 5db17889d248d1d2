"""What every use case builds on: the ports, the sessions in memory, and the order of requests."""
