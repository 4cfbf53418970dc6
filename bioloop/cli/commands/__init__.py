"""One module per command, each with a function `command`.

They import heavy libraries inside that function, so that `--help` stays quick.
"""
