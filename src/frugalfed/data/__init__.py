"""From typed cells to a model's inputs: summaries, the schema and the encoder. Partitions, streams, named sets."""
