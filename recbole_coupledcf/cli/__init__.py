"""A file per command: parse, call, print. Heavy imports wait until the arguments are known to be good."""
