"""Whether a container has started, a worker serves, and a release passes its checks."""
