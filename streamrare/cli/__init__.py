"""The command line: a thin layer over `runtime` that loads no numerical library until a command runs."""
