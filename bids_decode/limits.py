"""The largest inputs accepted: far above real studies, and checked before anything is allocated."""

MAX_FRAMES = 10_000
MIN_FRAMES = 10
MAX_LOCATIONS = 50_000_000  # in a frame
MAX_VALUES = 20_000_000_000  # in an image
MAX_CONDITIONS = 2000  # of trials
MAX_STATES = 200  # of frames
MAX_TR = 30.0  # seconds
MAX_TABLE_BYTES = 200_000_000
MAX_EVENTS = 100_000  # rows in a run
MAX_JSON_BYTES = 50_000_000
MAX_MODEL_BYTES = 4_000_000_000
