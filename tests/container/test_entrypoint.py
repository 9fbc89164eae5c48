"""The image's entry point, with the shipped seccomp profile and the variables of the shipped examples."""

import json
import re
import signal
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import yaml

from harness.environment import scratch_directory

from .sandbox import DATA, FILES, Container, shipped_profile

Create = Callable[..., Container]


@pytest.fixture
def create() -> Iterator[Create]:
    containers: list[Container] = []
    with scratch_directory() as directory:

        def create(*arguments: Any, **options: Any) -> Container:
            containers.append(Container(directory / str(len(containers)), *arguments, **options))
            return containers[-1]

        yield create
        for container in containers:
            if container.process and container.process.returncode is None:
                container.stop(signal.SIGKILL)


def check_records(container: Container, flags: str = "") -> None:
    container.run(f"ringmill topic create t --partitions 4 --timeout 60 {flags}")
    container.run(f"ringmill produce t -K : {flags}", "a:1\nb:2\nc:3\nd:4\n")
    assert sorted(container.run(f"ringmill consume t --group g --exit-at-end {flags}").split()) == ["1", "2", "3", "4"]


def test_without_settings_it_serves_localhost_and_keeps_its_data_in_the_volume(create: Create) -> None:
    node = create({"KAFKA_PORT": "tcp://127.0.0.1:9092", "KAFKA_HEAP_OPTS": "-Xmx1g"})
    node.start()
    banner = node.wait_until_ready()
    assert "localhost:9092" in banner and DATA in banner
    check_records(node, "--bootstrap-server localhost")
    assert node.stop() == 0
    node.start("--override", "broker.rack=a")
    assert len(node.run("ringmill consume t --exit-at-end --timeout 60").split()) == 4


def test_variables_win_over_a_mounted_file(create: Create) -> None:
    mounted = {"/mnt/shared/config/server.properties": "node.id=2\nlisteners=PLAINTEXT://localhost:19092\n"}
    node = create({"KAFKA_NODE_ID": 3, "CLUSTER_ID": "5L6g3nShT-eMCtK--X86sw"}, mounted)
    node.start()
    banner = node.wait_until_ready()
    assert "node 3 of cluster 5L6g3nShT-eMCtK--X86sw" in banner and "localhost:19092" in banner and DATA in banner


def test_it_runs_on_tmpfs_within_a_cpu_quota(create: Create) -> None:
    # These files stand in for a cgroup of either version.
    quota = {"cgroup.controllers": "cpu", "cpu.max": "100000 100000"}
    quota |= {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}
    files = {f"/sys/fs/cgroup/{name}": text for name, text in quota.items()}
    node = create({}, files, ["--perms", "1777", "--tmpfs", DATA])
    node.start()
    assert len(re.findall(r"^  core \d", node.wait_until_ready(), re.MULTILINE)) == 1
    check_records(node)
    assert "is on tmpfs" in node.log()


def test_it_runs_where_memory_refuses_direct_io(create: Create) -> None:
    """ramfs refuses O_DIRECT, as tmpfs does before Linux 6.6."""
    node = create({})
    subprocess.run(["mount", "-t", "ramfs", "-o", "mode=1777", "ramfs", node.home / "data"], check=True)
    try:
        node.start()
        check_records(node)
        assert node.stop() == 0
    finally:
        subprocess.run(["umount", "--lazy", node.home / "data"], check=True)


def test_a_profile_without_io_uring_gets_the_remedy(create: Create) -> None:
    profile = shipped_profile()
    profile["syscalls"] = [rule for rule in profile["syscalls"] if "io_uring_setup" not in rule["names"]]
    node = create({}, profile=profile)
    node.start()
    assert node.process and node.process.wait() == 1
    assert "--security-opt seccomp=seccomp.json" in node.log()


def start_cluster(create: Create, environments: dict[str, dict[str, object]]) -> list[Container]:
    """The k-th host name gets the address 127.0.1.k."""
    hosts = "127.0.0.1 localhost\n" + "".join(f"127.0.1.{k} {name}\n" for k, name in enumerate(environments, 1))
    nodes = [create(environment, {"/etc/hosts": hosts}) for environment in environments.values()]
    for node in nodes:
        node.start()
    for node in nodes:
        node.wait_until_ready()
    return nodes


def test_the_nodes_of_the_compose_file_form_a_cluster(create: Create) -> None:
    services = yaml.safe_load((FILES / "compose.yaml").read_text())["services"]
    nodes = start_cluster(create, {name: service["environment"] for name, service in services.items()})
    for node, service in zip(nodes, services.values(), strict=True):
        node.run(" ".join(service["healthcheck"]["test"][1:]))
    check_records(nodes[0], "--bootstrap-server localhost:29092")
    assert json.loads(nodes[1].run("ringmill topic list --json"))[0]["replicas"] == 3


def test_the_pods_of_the_manifest_form_a_cluster(create: Create) -> None:
    *_, stateful_set = yaml.safe_load_all((FILES / "kubernetes.yaml").read_text())
    (pod,) = stateful_set["spec"]["template"]["spec"]["containers"]

    def environment(index: int) -> dict[str, object]:
        fields = {"metadata.namespace": "test", "status.podIP": f"127.0.1.{index + 1}"}
        fields["metadata.labels['apps.kubernetes.io/pod-index']"] = str(index)
        found: dict[str, object] = {}
        for variable in pod["env"]:
            value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            found[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: str(found[name[1]]), value)
        return found

    nodes = start_cluster(create, {f"ringmill-{index}.ringmill.test.svc": environment(index) for index in range(3)})
    check_records(nodes[0])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for probe in ("livenessProbe", "readinessProbe"):
        assert direct.open(f"http://127.0.1.1:9644{pod[probe]['httpGet']['path']}").status == 200
