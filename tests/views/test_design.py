from orchestrator.spec.load import example


def test_the_plan_does_the_arithmetic(railcheck):
    arguments = ("plan", "-i", str(example("sixty-four-nodes")))
    design = railcheck(*arguments, "--json").json["design"]
    counts = [design[key] for key in ("gpus", "units", "racks", "node_cables", "uplink_cables")]
    assert counts == [512, 16, 16, 512, 256]
    leaf, spine = design["leaves"][9], design["spines"][0]
    assert (leaf["nodes"], leaf["lanes"], leaf["node_share"]) == ("gpu[33-64]", ["rail1"], 1 / 8)
    assert (leaf["ports_used"], leaf["oversubscription"]) == (48, 2)
    assert (spine["ports_used"], spine["uplink_share"], spine["oversubscription_without"]) == (64, 1 / 4, 32 / 12)
    said = " ".join(railcheck(*arguments).stdout.split())
    assert "leaf[0-15] 48 of 64 ports: 32 x 400 Gb/s down over 16 x 400 Gb/s up = 2:1" in said
    assert "leaf[8-15] each: one of rail[0-7] on gpu[33-64], 12.5% of their bandwidth" in said
    assert "spine[0-3] each: 25% of the uplinks of 16 leaves; every path survives, at 2.67:1" in said


def test_two_halves_are_one_cable(railcheck):
    assert railcheck("plan", "-i", str(example("two-sparks")), "--json").json["design"]["node_cables"] == 1
    (leaf,) = railcheck("plan", "-i", str(example("four-sparks")), "--json").json["design"]["leaves"]
    assert (leaf["downlinks"], leaf["downlink_gbps"]) == (4, 800)
