"""The Fabric transport. Importing it needs the optional extra `fabric`."""

import logging

# With no handler at all, Python prints paramiko's tracebacks on stderr. What they say reaches the user as a finding.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
