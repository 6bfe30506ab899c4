"""Atari games and Gymnasium environments behind one small interface."""
