"""People who are decoded alone: their jobs, and the tests across them."""
