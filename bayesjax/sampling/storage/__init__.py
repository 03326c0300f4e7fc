"""A run as plain data: in memory, in one file, or streamed into a checkpoint folder."""
