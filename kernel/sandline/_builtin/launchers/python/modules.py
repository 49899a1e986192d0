"""What the launcher needs from a Python in the sandbox, and where a lent one is."""

MOUNT_POINT = "/dev/.sandline"

STANDARD_MODULES = (
    "__future__",
    "_signal",
    "_socket",
    "struct",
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
