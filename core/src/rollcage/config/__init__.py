"""From a config file, flags or keywords to a validated run config."""
