"""Torch modules from observations to action scores and values, and the sparse path behind them."""
