"""Delivery of alerts to Alertmanager, Slack and webhooks."""
