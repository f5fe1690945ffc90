"""Runs requests on a node and returns their output. Knows no tool."""

import warnings

# asyncssh names old ciphers as it loads, and cryptography warns of each. A user can do nothing about that.
warnings.filterwarnings("ignore", message=".*(deprecated|has been moved)", module=r"asyncssh\.")
