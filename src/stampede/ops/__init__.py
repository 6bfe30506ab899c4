"""Pure functions: returns, losses and reward transforms."""
