"""Whether the conditions of trials can be told apart: scores, controls and the permutation test."""
