"""Where sessions are kept: files, PostgreSQL or memory."""
