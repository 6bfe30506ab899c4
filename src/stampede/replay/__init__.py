"""Experience replay, shared between processes."""
