"""What drives the engine: an evaluation into a run folder, or a stream for a trainer."""
