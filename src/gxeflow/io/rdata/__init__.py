"""R data files (.RData, .rda and .rds), read as a stream and without R."""
