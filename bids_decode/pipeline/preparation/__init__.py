"""Images to features: the template, personal networks, and signals."""
