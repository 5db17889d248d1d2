"""What a conversation cost, and what it could have cost."""
