"""Make and change the folder that a fleet's broker runs in."""
