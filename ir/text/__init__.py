"""The text form of the IR, and the side file that holds its weights."""

FORMAT_VERSION = 1
SUFFIX = ".air"
PORT_ATTRIBUTES = ("converted", "updates", "counts", "axis")  # beside those of a format
