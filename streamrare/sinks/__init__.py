"""Where records go: files, the terminal, Prometheus and people."""
