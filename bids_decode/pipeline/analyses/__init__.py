"""Signals to decoders, their held-out predictions, scores and explanations."""
