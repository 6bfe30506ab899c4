"""Recorded games: playing them, importing them, storing them, and cloning the player."""
