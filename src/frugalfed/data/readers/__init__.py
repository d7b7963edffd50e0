"""One reader a file format. Each gives a `Table` of raw cells."""
