"""What runs in the box, on its own Python and with the standard library alone."""
