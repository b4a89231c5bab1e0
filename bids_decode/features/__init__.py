"""The kinds of features: how the basis of each is built, and when a stored one still serves."""
