"""The stages wired together: configuration, pipeline, schedule and checkpoint."""
