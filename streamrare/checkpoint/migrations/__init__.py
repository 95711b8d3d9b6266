"""One package per released state format, which converts it to the next format."""
