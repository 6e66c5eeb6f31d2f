"""The text form of the IR, and the side file that holds its weights."""

FORMAT_VERSION = 1
SUFFIX = ".air"
