"""The way from a harness to a model: the session, the shared endpoint, and the built-in clients."""
