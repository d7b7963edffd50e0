"""The functions that users call, and the options that the command line turns into their arguments."""
