"""Whether `pull` takes linear time, with one change on every endpoint. From the root of the repository:

    python -m tests.bench.pull_speed

It prints Markdown, and exits 2 if ten times the endpoints cost more than twelve times the CPU.
"""

MOST_GROWTH = 12
_FIELDS = 'image = "acme/worker:1"\ngpu = "ADA_24"\nworkers = { min = 0, max = 1 }\n'
_MODULE = f"[endpoint.api]\n{_FIELDS}"


def _tables(size):
    return "".join(f"\n[endpoint.e{index:05}]\n{_FIELDS}" for index in range(size))


def _names(size):
    return f"for_each = {[f'i{index:05}' for index in range(size)]}\n"


SHAPES = {
    "A table each": lambda size: (_tables(size), "default"),
    "A table each, beside another stage": lambda size: (_tables(size) + "\n[stage.prod]\n", "default"),
    "Into a stage": lambda size: (_tables(size) + "\n[stage.prod]\n", "prod"),
    "One `for_each`": lambda size: (f"[endpoint.e]\n{_names(size)}{_FIELDS}", "default"),
    "A module with `for_each`": lambda size: (f'[module.m]\nsource = "m.toml"\n{_names(size)}', "default"),
}
