"""Runs clients until the input ends: HISTORY BOOTSTRAP SEED DELAY_FACTOR CLIENT..."""

import sys
import threading
import traceback
from pathlib import Path
from random import Random

from torture.history import Crash, Recorder
from torture.librdkafka.context import ClientContext
from torture.librdkafka.member import Member
from torture.librdkafka.transactor import Transactor
from torture.librdkafka.writer import produce


def act(role: str, context: ClientContext) -> None:
    try:
        match role:
            case "producer":
                produce(context)
            case "member":
                Member(context).run()
            case "transactor":
                Transactor(context).run()
            case _:
                raise ValueError(f"no such role: {role}")
    except Exception as error:
        traceback.print_exc()
        context.record(Crash(context.name, repr(error)))


def main(history: str, bootstrap: str, seed: str, delay_factor: str, *clients: str) -> None:
    record, stop = Recorder(Path(history)), threading.Event()
    for client in clients:
        role, name, group, protocol, rack = client.split(",")
        context = ClientContext(
            name, group, protocol, rack, bootstrap, int(delay_factor), Random(f"{seed} {name}"), record, stop
        )
        threading.Thread(target=act, args=(role, context)).start()
    sys.stdin.read()
    stop.set()


main(*sys.argv[1:])
