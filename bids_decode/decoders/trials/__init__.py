"""Which condition was each trial? Arrays in, arrays out; docs/trials.md gives the method."""
