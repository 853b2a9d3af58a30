"""Rules that score one answer. They read no files and call no model."""
