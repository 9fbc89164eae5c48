"""The command line of a run."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.environment import BUILD
from torture.checker import check
from torture.checker.report import report
from torture.runner import plan
from torture.runner.brokers import kafka, ringmill
from torture.runner.faults import FAULTS
from torture.runner.torture_run import Trial

SECONDS_MAX = 900


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/torture/run", description="See tests/torture/README.md.")
    parser.add_argument("--seed", type=int, help="decides the cluster and the faults (default: a random one)")
    parser.add_argument("--seconds", type=int, default=60, help="for how long faults begin (default: 60)")
    parser.add_argument("--nodes", type=int, choices=(3, 4, 5), help="(default: by the seed)")
    parser.add_argument("--view", choices=plan.VIEWS, help="advertised.brokers (default: nodes for odd seeds)")
    parser.add_argument("--faults", type=lambda it: it.split(","), help=f"some of {','.join(FAULTS)}")
    parser.add_argument("--in-flight", type=int, choices=range(1, 6), help="Java's requests on a connection")
    parser.add_argument("--kafka", type=Path, metavar="JARS", help="run Kafka from this directory instead")
    parser.add_argument("--short", action="store_true", help="three nodes and a fixed handful of faults")
    parser.add_argument("--keep", action="store_true", help="keep the run's directory even if nothing is found")
    options = parser.parse_args()
    if not 1 <= options.seconds <= SECONDS_MAX:
        parser.error(f"--seconds must be from 1 to {SECONDS_MAX}, or the disks fill; run several seeds instead")
    if options.kafka and not any(options.kafka.glob("kafka_2*.jar")):
        parser.error(f"{options.kafka} has no kafka_2*.jar")
    if options.short and (options.kafka or options.faults):
        parser.error("--short has faults of its own, and is for ringmill")
    known = [name for name, fault in FAULTS.items() if fault.suits_kafka or not options.kafka]
    options.faults = options.faults or known
    if unknown := [name for name in options.faults if name not in known]:
        parser.error(f"this broker has no fault {unknown[0]}, only {','.join(known)}")
    if options.seed is None:
        options.seed = 0 if options.short else random.randrange(1_000_000)
    return options


def main() -> int:
    if os.getpid() != 1:
        sys.exit("this changes the network and the mounts around it, so start it with tests/torture/run")
    options = parse()
    nodes, in_flight = 3 if options.short or options.kafka else None, 1 if options.kafka else 5
    shape = plan.shape(options.seed, options.nodes or nodes, options.in_flight or in_flight, options.view)
    broker = kafka(options.kafka.resolve()) if options.kafka else ringmill(shape.view)
    rounds = plan.SHORT if options.short else plan.rounds(options.seed, options.faults)
    command = " ".join(["tests/torture/run", *sys.argv[1:]])
    if not any(it.startswith("--seed") for it in sys.argv):
        command += f" --seed {options.seed}"
    directory = Path(tempfile.mkdtemp(prefix=f"seed-{options.seed}.", dir=BUILD / "torture"))
    print(f"{command}: {shape}, in {directory}", flush=True)

    try:
        trial = Trial(directory, command, broker, shape)
    except subprocess.CalledProcessError as error:
        sys.exit(f"cannot make the nodes' network namespaces and disks: {error}")
    trial.run(rounds, None if options.short else options.seconds)
    result = check(trial.history.read(), is_kafka=bool(options.kafka))
    print(report(result, directory), flush=True)
    is_kept = bool(result.anomalies or result.excused or options.keep)
    trial.close(is_kept)
    if is_kept:
        (directory / "report").write_text(report(result, directory) + "\n")
    else:
        shutil.rmtree(directory)
    return 1 if result.anomalies else 0


sys.exit(main())
