"""A syslog listener on TCP and UDP."""
