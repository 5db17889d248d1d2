"""What Claude Code sends to its hooks and its status line, and what it takes back."""
