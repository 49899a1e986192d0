"""The modules that the launcher needs on the far side."""

STANDARD_MODULES = (
    "__future__",
    "_signal",
    "_socket",
    "_struct",
    "ctypes",
    "errno",
    "fcntl",
    "hashlib",
    "marshal",
    "os",
    "pwd",
    "resource",
    "select",
    "stat",
    "termios",
    "time",
    "zlib",
)
