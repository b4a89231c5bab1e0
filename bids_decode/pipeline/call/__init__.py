"""One call: checking it, planning it, and telling the user."""
