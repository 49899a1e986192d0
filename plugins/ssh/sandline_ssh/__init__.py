"""The `ssh://` transport for Sandline. It is found by entry point; just call `sandline.connect`."""

import warnings

# Importing asyncssh can warn about old algorithms that it still offers. On the command line
# that would land in the middle of a command's stderr.
warnings.filterwarnings("ignore", category=UserWarning, module=r"asyncssh\.crypto\.")
