"""One module per command, each defining `command`. Slow imports are inside the functions, to keep `--help` fast."""
