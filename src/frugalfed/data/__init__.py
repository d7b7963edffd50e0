"""Readers, named data sets, encoding, partitions and streams."""
