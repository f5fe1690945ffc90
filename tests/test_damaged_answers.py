"""One answer that is empty, cut short or failed never hides a fault, and never breaks railcheck."""

from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.conftest import STATIONS, Rig

# A fault, and the check that shows it. It runs alone, since other steps would give it a second chance to be seen.
PLANTED = [
    ("wrong-link-speed@station-a:rail1", "link"),
    ("mtu-host-mismatch@station-b:rail0", "addressing"),
    ("same-subnet-arp-flux@station-a:rail0", "addressing"),
    ("mtu-host-mismatch@station-b:rail0", "roce"),
    ("mtu-switch-blackhole@station-a:rail1", "jumbo-ping"),
    ("slow-path@station-a:rail0", "write-bw"),
    ("link-flap@station-a:rail0", "counters"),
    ("dirty-optic-ber@station-b:rail1", "counters"),
    ("data-direct-acs@station-a", "topology"),
    ("acs-redirect@station-a", "gpudirect-bw"),
    ("gpu-busy@station-a", "nvbandwidth"),
]
HARMS = st.one_of(st.just("empty"), st.just("fail"), st.floats(0, 1))
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def harmed(output, harm):
    """A number is the share of the text that is kept."""
    if harm == "fail":
        return replace(output, stdout="", stderr="Killed\n", exit_status=137)
    return replace(output, stdout="" if harm == "empty" else output.stdout[: int(harm * len(output.stdout))])


def run(directory, faults, checks, victim=None, harm=None):
    """The record, and the number of answers that it took."""
    rig = Rig(directory, STATIONS, faults)
    honest, count = rig.transport.run, 0

    async def damaging(*args, **options):
        nonlocal count
        outputs = await honest(*args, **options)
        first, count = count, count + len(outputs)
        return [harmed(output, harm) if n == victim else output for n, output in enumerate(outputs, first)]

    rig.transport.run = damaging
    return rig.run([f"title: Step, check: {check}" for check in checks]), count


def damaged_run(directory, faults, checks, data, counts):
    if (faults, checks) not in counts:
        counts[faults, checks] = run(directory, faults, checks)[1]
    victim = data.draw(st.integers(0, counts[faults, checks] - 1))
    return run(directory, faults, checks, victim, data.draw(HARMS))[0]


def test_damage_never_hides_a_fault(tmp_path):
    counts = {}

    @settings(SEEDED, max_examples=40)
    @given(st.sampled_from(PLANTED), st.data())
    def check(planted, data):
        assert damaged_run(tmp_path, planted[:1], planted[1:], data, counts).verdict != "pass"

    check()


def test_damage_is_never_an_internal_error(tmp_path):
    counts = {}
    names = sorted({check for _, check in PLANTED} | {"cabling", "write-lat", "all-rails"})

    @settings(SEEDED, max_examples=30)
    @given(st.sampled_from(names), st.data())
    def check(name, data):
        record = damaged_run(tmp_path, (), ("access", "preflight", name), data, counts)
        assert "internal-error" not in [finding.cause for finding in record.findings]
        assert record.verdict == "pass" or record.findings

    check()
