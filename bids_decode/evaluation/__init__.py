"""How good a decoder is, and why: splits, controls, scores and explanations. Arrays only."""
