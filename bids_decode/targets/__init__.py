"""What a decoder is asked to tell: how runs are labelled, and how predictions are written and scored."""
