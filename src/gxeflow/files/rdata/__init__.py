"""R data files (.RData, .rda and .rds), read as a stream. Only unusual contents need R."""
