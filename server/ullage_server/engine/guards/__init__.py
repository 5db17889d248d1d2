"""Checks on text. A guard finds spans; the rules here turn them into a verdict."""
