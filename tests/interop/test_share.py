"""Share groups, with Kafka's Java share consumer, its console share consumer and `kafka-share-groups`."""

import os
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from harness import docs
from harness.environment import BUILD, JVM, KILL_WITH_PARENT, ringmill_binary, scratch_directory
from harness.wait import TIMEOUT_SECONDS
from interop.broker import Topic, fresh_name
from interop.cluster import needs_ringmill
from interop.programs import BOOTSTRAP, JAVA

TOOLS = [*KILL_WITH_PARENT, *JVM, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{BUILD}/tools/*"]


def tool(name: str, *arguments: str) -> list[str]:
    return [*TOOLS, f"org.apache.kafka.tools.consumer.{name}", "--bootstrap-server", BOOTSTRAP, *arguments]


def output(command: list[str]) -> str:
    return subprocess.check_output(command, text=True, timeout=TIMEOUT_SECONDS)


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[IO[str]]:
    """Yields its output. It is killed when the block is left, or takes too long."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        assert process.stdout
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process.stdout
        finally:
            watchdog.cancel()
            process.kill()


def share_groups(*arguments: str) -> str:
    return output(tool("group.ShareGroupCommand", *arguments))


def table(group: str, *arguments: str) -> list[dict[str, str]]:
    """The rows about the group, by column. Only values that come before any with a space are right."""
    header, *rows = (line.split() for line in share_groups("--group", group, *arguments).splitlines() if line)
    return [dict(zip(header, row, strict=False)) for row in rows if row[0] == group]


def rewind(group: str, topic: Topic) -> None:
    """This creates the group if there is none."""
    (row,) = table(group, "--reset-offsets", "--topic", topic.name, "--to-earliest", "--execute")
    assert row["NEW-OFFSET"] == "0"


def test_the_java_client_accepts_releases_rejects_and_renews() -> None:
    topic, group = Topic(1), fresh_name()
    topic.write(["accept", "release", "reject", "renew"])
    rewind(group, topic)
    handled = output([*JAVA, "ShareWorker", BOOTSTRAP, topic.name, group, "6"]).split()
    assert sorted(handled) == ["accept/1", "reject/1", "release/1", "release/2", "renew/1", "renew/1"]
    assert [row["LAG"] for row in table(group, "--describe", "--offsets")] == ["0"]


def test_kafkas_tools_consume_describe_reset_and_delete_a_group() -> None:
    topic, group = Topic(1), fresh_name()
    topic.write(["a", "b"])
    rewind(group, topic)
    consume = tool("ConsoleShareConsumer", "--topic", topic.name, "--group", group, "--max-messages", "3")
    with running(consume) as printed:
        assert [printed.readline() for _ in range(2)] == ["a\n", "b\n"]
        (member,) = table(group, "--describe", "--members")
        assert (member["CLIENT-ID"], member["ASSIGNMENT"]) == ("console-share-consumer", f"{topic.name}:0")
        assert share_groups("--group", group, "--describe", "--state").split()[-2:] == ["Stable", "1"]
        topic.write(["c"])
        assert printed.read() == "c\n"

    assert group in share_groups("--list").split()
    topic.write(["d"])
    assert [row["LAG"] for row in table(group, "--describe", "--offsets")] == ["1"]
    rewind(group, topic)
    assert [(row["START-OFFSET"], row["LAG"]) for row in table(group, "--describe", "--offsets")] == [("0", "4")]
    assert "Successful" in share_groups("--group", group, "--delete-offsets", "--topic", topic.name)
    assert topic.name not in share_groups("--group", group, "--describe", "--offsets")
    assert "was successful" in share_groups("--group", group, "--delete")
    assert group not in share_groups("--list").split()


@needs_ringmill
def test_the_example_of_the_manual_with_its_settings_and_dead_letters() -> None:
    example, *settings = (it.replace("localhost:9092", BOOTSTRAP) for it in docs.blocks("docs/queues.md", "sh"))
    (source,) = docs.blocks("docs/queues.md", "java")
    *steps, worker = example.splitlines()
    script = [
        'ringmill() { "$RINGMILL" "$@"; }',
        f'kafka-configs.sh() {{ {shlex.join(TOOLS)} org.apache.kafka.tools.ConfigCommand "$@"; }}',
        *("{", *settings, *steps, "} >&2"),
        f"exec {worker}",
    ]
    with scratch_directory() as directory:
        (directory / "Worker.java").write_text(source.replace("localhost:9092", BOOTSTRAP))
        (directory / "libs").symlink_to(BUILD / "java")
        variables = os.environ | {"KAFKA_HOME": str(directory), "RINGMILL_BOOTSTRAP": BOOTSTRAP}
        command = [*KILL_WITH_PARENT, "bash", "-euc", "\n".join(script)]
        with running(command, cwd=directory, env=variables) as printed:
            counted = f"Worker.java has {len(source.splitlines())} lines"
            expected = [counted, "/bin/sh is not text", *["missing.txt cannot be read now"] * 3]
            assert [printed.readline().strip() for _ in expected] == expected
            dead_letters = output([ringmill_binary(), "consume", "dlq.workers", "-n", "2", "-b", BOOTSTRAP])
    assert sorted(dead_letters.split()) == ["/bin/sh", "missing.txt"]
