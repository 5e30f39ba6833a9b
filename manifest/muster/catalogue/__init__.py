"""The Manifest: all that plugins and packs register, and the queries over it."""
