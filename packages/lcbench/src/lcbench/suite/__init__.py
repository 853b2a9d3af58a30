"""One module for each benchmark. A new file here is a new benchmark."""
