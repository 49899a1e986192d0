"""The defaults that `serve` and its command share. Importing this loads no SSH library."""

HOST = "127.0.0.1"
MAX_SESSIONS = 256
LOGIN_TIMEOUT = 30.0
KEEPALIVE = 30.0
MAX_SPOOL = 8 << 30
