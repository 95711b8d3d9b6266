"""The minimum-distance fit of Definition 8."""
