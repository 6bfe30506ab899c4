"""Compiled inner loops. Nothing here knows about torch, games or processes."""
