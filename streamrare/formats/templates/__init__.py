"""The template of a message: its text with the variable parts masked. See docs/templates.md."""
