"""The data that a run produces. Records import nothing else of Rollcage."""
