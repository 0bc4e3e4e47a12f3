"""Where get_sandboxes.sh puts things."""

import rollcage as rc

KIT = rc.cache_folder("test-sandboxes-1")
PLAIN, WITH_PYTHON = "debian:bookworm-slim", "python:3.11-slim"
"""The two images that with_docker.sh makes. The first has no Python."""
