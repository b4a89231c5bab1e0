"""What each model tells apart, and who is held out from it."""
