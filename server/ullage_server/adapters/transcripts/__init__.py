"""Reads transcripts and saved requests from disk."""
