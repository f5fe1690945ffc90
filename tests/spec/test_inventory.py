from datetime import date
from ipaddress import IPv4Network

import pytest

from orchestrator.spec.fabric import Fabric, Gpus, Roce, Ssh, Tools, Waiver


def logins(fabric):
    return [(node.name, node.host, node.user, node.ssh_port) for node in fabric.nodes]


def ports(fabric, node):
    return [(port.device, port.number, port.label) for port in fabric.node(node).ports]


def test_every_form_of_node(fabric):
    loaded = fabric("""\
        gpus: 1
        ssh: {user: nvidia, port: 2200}
        nodes:
          - plain
          - root@other
          - {name: b, host: b.lab.example, user: ops, port: 22}
          - {name: six, host: "[2001:db8::1]"}
          - gpu[09-10]
          - {name: "n[1-2]", host: "192.0.2.[11-12]"}
        """)
    assert logins(loaded) == [
        ("plain", "plain", "nvidia", 2200),
        ("other", "other", "root", 2200),
        ("b", "b.lab.example", "ops", 22),
        ("six", "2001:db8::1", "nvidia", 2200),
        ("gpu09", "gpu09", "nvidia", 2200),
        ("gpu10", "gpu10", "nvidia", 2200),
        ("n1", "192.0.2.11", "nvidia", 2200),
        ("n2", "192.0.2.12", "nvidia", 2200),
    ]
    assert Fabric.model_validate_json(loaded.model_dump_json()) == loaded


def test_names_that_yaml_would_convert_stay_text(fabric):
    names = ["01", "no", "1e3", "null", "28.40", "0x10", "2027-01-01"]
    assert [node.name for node in fabric(f"gpus: 1\nnodes: [{', '.join(names)}]").nodes] == names


@pytest.mark.parametrize(
    ("file", "name"), [("lab-pair.yaml", "lab-pair"), ("-my lab (2).yml", "my-lab-2"), ("机房.yaml", "unnamed")]
)
def test_the_default_name_is_the_files_made_safe(fabric, file, name):
    assert fabric("gpus: 1\nnodes: a", file).name == name


def test_ten_thousand_nodes(fabric):
    loaded = fabric("nodes: gpu[00001-10000]\nrails: [{device: mlx5_0, subnet: 10.0.0.0/18}]")
    assert (len(loaded.nodes), loaded.ports[-1].name) == (10_000, "gpu10000:rail0")


def test_a_rail_takes_what_it_omits_from_the_platform(stations):
    loaded = stations("rails: [{subnet: 10.1.0.0/24}, {device: 'mlx5_4:2'}]")
    assert ports(loaded, "a") == [("", 1, "QSFP0"), ("mlx5_4", 2, None)]
    assert loaded.subnets == (IPv4Network("10.1.0.0/24"), IPv4Network("192.168.101.0/24"))


def test_a_label_follows_its_device(fabric, tmp_path):
    (tmp_path / "ours.yaml").write_text(
        "base: dgx-station-gb300\nrails: [{device: x, label: A}, {device: y, label: B}]"
    )
    assert ports(fabric("platform: ours.yaml\nnodes: [a, b]\nrails: [y]"), "b") == [("y", 1, "B")]
    loaded = fabric("platform: ours.yaml\nnodes: [a, {name: b, devices: [y, x]}]")
    assert ports(loaded, "a") == [("x", 1, "A"), ("y", 1, "B")]
    assert ports(loaded, "b") == [("y", 1, "B"), ("x", 1, "A")]


def test_a_rail_needs_no_device_when_every_node_gives_its_own(fabric):
    assert ports(fabric("nodes: [{name: a, devices: x}]\nrails: [{subnet: 10.0.0.0/24}]"), "a") == [("x", 1, None)]


def test_an_empty_list_of_rails_means_none(stations):
    loaded = stations("rails: []")
    assert (loaded.ports, loaded.subnets) == ((), ())


def test_rails_may_share_one_subnet_when_asked(stations):
    loaded = stations("shared_subnet: Yes\nrails: [{subnet: 10.0.0.0/29}, {subnet: 10.0.0.0/29}]")
    assert loaded.shared_subnet and loaded.subnets == (IPv4Network("10.0.0.0/29"),) * 2


@pytest.mark.parametrize("subnet", ["10.0.0.0/30", "10.0.0.0/31"])
def test_a_subnet_may_fit_exactly(stations, subnet):
    assert stations(f"rails: [{{subnet: {subnet}}}]").subnets == (IPv4Network(subnet),)


@pytest.mark.parametrize(
    ("written", "roce"),
    [
        ("{tos: 96}", Roce(trust="dscp", pfc=(3,), tos=96)),
        ("{trust: PCP, tos: None}", Roce(trust="pcp", pfc=(3,))),
        ("{pfc: []}", Roce(trust="dscp", pfc=(), tos=106)),
        ("{pfc: none, tos: 0}", Roce(trust="dscp", tos=0)),
        ("{pfc: [4, 3, 4]}", Roce(trust="dscp", pfc=(3, 4), tos=106)),
        ("{pfc: 5}", Roce(trust="dscp", pfc=(5,), tos=106)),
        ("none", Roce()),
    ],
)
def test_roce_is_merged_key_by_key(stations, written, roce):
    assert stations(f"roce: {written}").roce == roce


def test_gpus_are_merged_key_by_key(stations):
    assert stations("gpus: 0").gpus == Gpus(count=0, model="GB300", gpudirect=("data-direct",), acs="data-direct")
    assert stations("gpus: {acs: OFF, gpudirect: DMABUF, model: none}").gpus == Gpus(
        count=1, gpudirect=("dmabuf",), acs="off"
    )


def test_tool_settings_arrive_literally(stations):
    loaded = stations("""\
        mtu: 4200
        nccl: {env: {NCCL_DEBUG: INFO, EMPTY: ""}}
        tools:
          paths: {ib_write_bw: /opt/my tools/$(x)/ib_write_bw}
          search: /opt/bin
          env: {A: "it's; `b`", B: 010}
          prefix: docker run -v '/a b:/c' $IMAGE
        """)
    assert (loaded.mtu, loaded.nccl_env) == (4200, {"NCCL_DEBUG": "INFO", "EMPTY": ""})
    assert loaded.tools == Tools(
        paths={"ib_write_bw": "/opt/my tools/$(x)/ib_write_bw"},
        search=("/opt/bin",),
        env={"A": "<hidden $A of tools.env>", "B": "<hidden $B of tools.env>"},
        prefix=("docker", "run", "-v", "/a b:/c", "<hidden $word of tools.prefix>"),
    )
    assert {secret.value for secret in loaded.secrets.values()} == {"it's; `b`", "010", "$IMAGE"}


def test_ssh_paths_start_at_the_file_or_at_home(stations, write, tmp_path, monkeypatch):
    config, key = write("", "ssh config"), write("", "home/id")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(key.parent))
    loaded = stations("ssh: {config: ./ssh config, key: ~/id, known_hosts: new}")
    assert loaded.ssh == Ssh(config=config, key=key, known_hosts=tmp_path / "new")


def test_waivers_spell_their_part_as_findings_do(stations):
    loaded = stations("""\
        waivers:
          - {part: A:Rail1, check: Link, reason: RMA 12, expires: 2027-02-01}
          - {part: b:gpu0, check: nccl, reason: "two\\nlines", expires: 25/12/2020}
        """)
    assert loaded.waivers == (
        Waiver(part="a:rail1", check="link", reason="RMA 12", expires=date(2027, 2, 1)),
        Waiver(part="b:gpu0", check="nccl", reason="two lines", expires=date(2020, 12, 25)),
    )


WAIVER = "waivers: [{{part: {}, check: {}, reason: why, expires: 2027-02-01}}]"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rails: [{subnet: 192.168.0.0/16}, {}]", "rail1's subnet 192.168.101.0/24 overlaps rail0's 192.168.0.0/16"),
        ("rails: [{}, {subnet: 192.168.100.0/24}]", "or set `shared_subnet: true`"),
        ("rails: [{subnet: 10.0.0.0/23}, {subnet: 10.0.0.0/24}]\nshared_subnet: true", "overlaps"),
        ("rails: [{subnet: 10.0.0.0/30}, {subnet: 10.0.0.0/30}]\nshared_subnet: true", "4 ports need an address"),
        ("rails: [{subnet: 10.0.0.0/32}]", "too small"),
        ("rails: [{subnet: 10.0.0.1/24}]", "host bits set. Write 10.0.0.0/24."),
        ("rails: [{subnet: 10.0.0.0}]", "no prefix length"),
        ("rails: [{subnet: 'fd00:::/64'}]", "not an IPv6 subnet"),
        ("rails: [{subnet: 224.0.0.0/24}]", "cannot address a port"),
        ("rails: [mlx5_0, 'mlx5_0:1']", "both on mlx5_0"),
        ("rails: [mlx5_0, mlx5_1, mlx5_2]", "rail2 has no subnet"),
        ("rails: [../x]", "cannot be a device's name"),
        ("rails: ['mlx5_0:0']", "no valid port number"),
        ("rails: [{devcie: x}]", "Did you mean 'device'?"),
        ("rails: []\ngpus: 0", "neither rails nor GPUs"),
        ("rails:", "'rails' has no value"),
        ("notify: {url: https://chat.example/a,secret}", ": what follows a comma in these braces has no value."),
        ("mtu: 9,000", "Make it a whole number"),
        ("mtu: 90", "Make it at least 576"),
        ("MUT: 9000", "Did you mean 'mtu'?"),
        ("colour: red", "Use one of: format, rails"),
        ("speed: [400G]", "Write a single value"),
        ("roce: {pfc: [8]}", "an item of 'pfc' cannot be '8'"),
        ("roce: {trust: l3}", "'dscp' or 'pcp'"),
        ("shared_subnet: maybe", "true or false"),
        ("name: ../up", "cannot be a name"),
        ("ssh: {user: -oProxyCommand}", "cannot be a user name"),
        ("ssh: {key: absent}", "the ssh key 'absent' is not a file"),
        (f"ssh: {{key: {'x' * 5000}}}", "is not a file"),
        ("ssh: {known_hosts: .}", "is not a file"),
        ("tools: {env: {A B: c}}", "environment variable's name"),
        ('nccl: {env: {A: "b\\nc"}}', "control or invisible"),
        ("tools: {paths: {ping: bin/ping}}", "not a full path"),
        ("tools: {search: /a:/b}", "List each directory"),
        ('tools: {prefix: "docker \'run"}', "ends inside a quote"),
        ("tools: {prefix: A=1 docker}", "is not a program"),
        (WAIVER.format("aa", "link"), "Did you mean 'a'?"),
        (WAIVER.format("a:rail2", "link"), "rail0, rail1, gpu0"),
        (WAIVER.format("a:gpu1", "link"), "there is no part"),
        (WAIVER.format("a", "lnk"), "Did you mean 'link'?"),
        ("waivers: [{part: a, check: link, reason: why}]", "'expires' is missing"),
    ],
    ids=lambda value: value[:50],
)
def test_one_fault_in_the_design_gives_one_problem(stations, refused, line, words):
    refused(stations, line, (3, words))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[]", "has no nodes"),
        ("[a, A]", "duplicate node 'A', first on line 2"),
        ("['n[1-3]', n2]", "duplicate node 'n2'"),
        ("n[1,1]", "duplicate node 'n1'"),
        ("n[1-999999999]", "past 20,000 nodes"),
        ("[n[1-3]]", "put a host range in quotes"),
        ("'2001:db8::1'", "Give the node a name and a host"),
        ("[{host: a}]", "'name' is missing"),
        ("[{nmae: a}]", "Did you mean 'name'?"),
        ("[{name: a, host: -oProxyCommand=x}]", "cannot be a host"),
        ("[{name: a, host: 'fe80::1%$(x)'}]", "cannot be a host"),
        ("[{name: 'n[1-2]', host: h}]", "one host for each name"),
        ("[{name: x@a, user: y}]", "two users"),
        ("[{name: a, devices: [x]}]", "each rail"),
        ("[{name: a, devices: [x, x]}]", "has x twice"),
        ("[{name: a, port: 65536}]", "at most 65535"),
    ],
)
def test_one_fault_in_the_nodes_gives_one_problem(fabric, refused, nodes, words):
    refused(fabric, f"platform: dgx-station-gb300\nnodes: {nodes}", (2, words))


def test_nodes_that_outgrow_the_platforms_subnets(fabric, refused):
    words = "255 ports need an address, and it has 254. Give it a /23"
    refused(fabric, "platform: dgx-station-gb300\nnodes: n[1-255]", (2, words), (2, words))


def test_shape_errors_and_cross_checks_come_together(fabric, refused):
    content = """\
        nodes:
          - [wrong]
          - a
          - {name: a, port: ssh}
        rails:
          - {device: x, subnet: 10.0.0.0/16, lable: left}
          - {device: y, subnet: 10.0.1.0/24}
        mtu: jumbo
        mtu: 9000
        limits: {write-bw: {min: 90}}
        waivers:
          - {part: a:rail2, check: lnk, reason: why, expires: soon}
        """
    refused(
        fabric,
        content,
        (2, "an item of 'nodes' cannot be a list"),
        (4, "'port' cannot be 'ssh'"),
        (4, "duplicate node 'a', first on line 3"),
        (6, "Did you mean 'label'?"),
        (7, "overlaps"),
        (8, "'mtu' cannot be 'jumbo'"),
        (9, "duplicate key 'mtu', first on line 8"),
        (10, "has no unit"),
        (12, "not a date"),
        (12, "unknown check 'lnk'"),
        (12, "no part 'a:rail2'"),
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("platform: dgx-station\nnodes: a", "Did you mean 'dgx-station-gb300'?"),
        ("platfrom: dgx-station-gb300\nnodes: a", "Did you mean 'platform'?"),
        ("Nodes:\ngpus: 1", "has no value"),
        ("gpus: four\nnodes: a", "whole number"),
        ("rail: [{device: x, subnet: 10.0.0.0/24}]\nnodes: a", "Did you mean 'rails'?"),
    ],
)
def test_what_follows_from_a_fault_is_not_reported_too(fabric, refused, content, words):
    refused(fabric, content, (1, words))
