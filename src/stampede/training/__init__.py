"""Assembles a run from its config, and supervises it."""
