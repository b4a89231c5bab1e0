"""Decoders, their training and their scoring. Arrays only: time is the first axis."""
