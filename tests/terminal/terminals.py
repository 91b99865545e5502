"""Running the command line as if on a terminal of a given size."""

from runpod_iac._terminal import layout


def on_terminal(world, columns, lines=24):
    world.patch.setattr(layout, "is_terminal", lambda stream: True)
    world.env(COLUMNS=str(columns), LINES=str(lines))


def widest(text):
    return max(map(layout.width_of, text.splitlines()))
