"""The recurrent decoder and its recipes."""
