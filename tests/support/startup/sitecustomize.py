"""Python runs this as it starts, in every child process of a test."""

import os

import loopback_only

if not os.environ.get(loopback_only.OPT_OUT):
    loopback_only.install()
