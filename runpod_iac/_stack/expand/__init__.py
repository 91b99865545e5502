"""The second phase of loading: filling in each `${...}`."""
