"""The rule `alphabet_growth`. docs/alerts.md gives its formulas."""
