"""What follows the scores of any decoder of frames: durations, calibration and the possibility of no task."""
