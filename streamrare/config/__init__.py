"""One schema for the options, the TOML keys and the arguments of `Monitor`."""
