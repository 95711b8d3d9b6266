"""Scraping a Prometheus exporter, with one row for each series."""
