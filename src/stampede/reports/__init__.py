"""Measuring and showing: evaluation, progress, pictures of frames, and machine benchmarks."""
