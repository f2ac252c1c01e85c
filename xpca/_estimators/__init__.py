"""The two estimators: their parameters, their attributes, and the protocols that they follow."""
