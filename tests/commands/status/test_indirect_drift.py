"""`status` agrees with a plan that a change to another object is drift."""


def test_a_pod_drifts_with_the_existing_template_that_it_uses(world):
    template = world.console("POST", "/v2/templates", {"name": "theirs", "image": "acme/box:v1"})
    world.deploy('[template.t]\nexisting = "theirs"\n[pod.box]\ntemplate = "t"\ngpu = "L40S"\n')
    world.ok("status", "--detailed-exitcode")
    world.console("PATCH", f"/v2/templates/{template['id']}", {"image": "acme/box:v2"})
    result = world.run("status", "--json", "--detailed-exitcode")
    drift = {row["address"]: row["drift"] for row in result.json()["resources"]}
    assert (result.code, drift["pod.box"]) == (2, ["image"])
