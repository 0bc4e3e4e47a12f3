"""The run folder: writing it, reading it, and summing it up."""
