"""The estimators, the model that a fit leaves, its file, and the protocols that they follow."""
