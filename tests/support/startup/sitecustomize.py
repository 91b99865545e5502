"""Python runs this as it starts, in every child process of a test."""

import loopback_only

loopback_only.install()
