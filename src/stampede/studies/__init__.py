"""Studies: games × methods × seeds, run and reported together."""
