"""The step graph: doing, undoing and settling doubt. It knows no kind by name."""
