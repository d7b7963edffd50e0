"""The commands' options, and the way from them to the arguments of the public functions."""
