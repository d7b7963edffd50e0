"""Read a file, a frame, arrays or a stream as a `Table` of cells, and read those cells as numbers, dates or text."""
