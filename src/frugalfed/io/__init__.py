"""A file, a frame, arrays or a stream, read as a `Table` of cells; and those cells as numbers, dates or text."""
