"""The formats that `report` and `diff` write."""

#: Each format, and the suffixes of the files that ask for it.
FORMATS = {
    "text": (".txt",),
    "json": (".json",),
    "markdown": (".md", ".markdown"),
    "csv": (".csv",),
    "junit": (".xml",),
    "html": (".html", ".htm"),
}
DIFF_FORMATS = ("text", "json", "markdown")
