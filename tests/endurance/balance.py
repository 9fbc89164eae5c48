"""All hot partitions start on one of four cores. The balancer must spread them in a minute, and then move nothing."""

from functools import partial
from urllib.request import urlopen

from endurance.options import parse_numbers
from endurance.steady_writer import NODE_SETTINGS, TOPIC, TOPIC_SETTINGS, SteadyWriter
from harness import admin
from harness.cluster import Topology, running_cluster
from harness.environment import loopback_host
from harness.wait import retry

CORES, HOT_PARTITIONS = 4, 12
SETTLE_SECONDS, SAMPLE_SECONDS = 60, 10
DEVIATION_MAX = 0.2


def scrape(address: str, name: str) -> list[float]:
    """The values of a metric, one for each core or one for the node."""
    with urlopen(f"http://{address}/metrics", timeout=10) as response:
        lines = response.read().decode().splitlines()
    return [float(line.split()[-1]) for line in lines if line.startswith(f"ringmill_{name}")]


def measure(writer: SteadyWriter, metrics: str, when: str) -> list[float]:
    """Writes for a while, and returns each core's produced bytes as a multiple of the mean."""
    names = ("produced_bytes_total", "core_cpu_seconds_total")
    before = [scrape(metrics, name) for name in names]
    writer.write_for(SAMPLE_SECONDS)
    shares = []
    for name, earlier in zip(names, before, strict=True):
        amounts = [new - old for new, old in zip(scrape(metrics, name), earlier, strict=True)]
        shares.append([amount * CORES / sum(amounts) for amount in amounts])
    produced, cpu = (" ".join(f"{share:.2f}" for share in each) for each in shares)
    print(f"{when}: bytes {produced}, CPU {cpu} of the mean; {moves(metrics)} moves so far", flush=True)
    return shares[0]


def moves(metrics: str) -> int:
    return int(sum(scrape(metrics, "balancer_core_moves_total")))


def is_even(shares: list[float]) -> bool:
    return all(abs(share - 1) <= DEVIATION_MAX for share in shares)


def main() -> None:
    options = parse_numbers(
        "balance",
        __doc__,
        ("seconds", 600, "for how long nothing may move"),
        ("one-port", 0, "1 for advertised.brokers=nodes"),
    )
    topology, metrics = Topology.on_one_host(loopback_host(), 19_000, [1]), f"{loopback_host()}:19644"
    view = "nodes" if options.one_port else "cores"
    settings = {**NODE_SETTINGS, "cores": CORES, "advertised.brokers": view, "metrics.listener": metrics}
    with running_cluster(topology, lambda _: settings):
        retry(partial(admin.create_topic, topology.listeners[1], TOPIC, CORES * HOT_PARTITIONS, 1, TOPIC_SETTINGS))
        # New partitions go to the cores in turn.
        hot = [CORES * nth for nth in range(HOT_PARTITIONS) for _ in range(2 + nth % 3)]
        writer = SteadyWriter(topology.bootstrap, hot)
        assert max(measure(writer, metrics, "at the start")) == CORES, "the load did not start on one core"
        writer.write_for(SETTLE_SECONDS - 2 * SAMPLE_SECONDS)
        assert is_even(measure(writer, metrics, f"up to {SETTLE_SECONDS} s")), "the load is not even"
        settled = moves(metrics)
        writer.write_for(options.seconds - SAMPLE_SECONDS)
        assert is_even(measure(writer, metrics, f"{options.seconds} s later")), "the load has not stayed even"
        assert moves(metrics) == settled, "the balancer has not settled"
        writer.finish()


if __name__ == "__main__":
    main()
