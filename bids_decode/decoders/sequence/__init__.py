"""The parts of the decoders that read (n_frames, n_features) signals."""
