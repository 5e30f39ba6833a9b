"""Reading the files that users write, so that an error can name its line."""
