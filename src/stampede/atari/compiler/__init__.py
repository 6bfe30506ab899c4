"""A compiler for the subset of Python in which the console is written. `language.py` describes the subset."""
