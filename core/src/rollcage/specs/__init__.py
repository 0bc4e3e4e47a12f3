"""What a plugin implements. Start with `hooks`, then read one module per kind."""
