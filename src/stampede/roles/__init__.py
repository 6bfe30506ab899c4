"""The loops that workers run: acting, predicting, learning and evaluating."""
