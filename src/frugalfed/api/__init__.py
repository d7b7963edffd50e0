"""The functions that users call, a file each, and the objects that they return."""
