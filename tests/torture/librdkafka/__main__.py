"""Runs clients until the input ends: HISTORY BOOTSTRAP SEED SLOWNESS CLIENT..."""

import sys
import threading
import traceback
from pathlib import Path
from random import Random

from history import Crash, Recorder
from librdkafka.actor import Actor
from librdkafka.member import Member
from librdkafka.transactor import Transactor
from librdkafka.writer import produce


def act(role: str, actor: Actor) -> None:
    try:
        match role:
            case "producer":
                produce(actor)
            case "member":
                Member(actor).run()
            case "transactor":
                Transactor(actor).run()
            case _:
                raise ValueError(f"no such role: {role}")
    except Exception as error:
        traceback.print_exc()
        actor.record(Crash(actor.name, repr(error)))


def main(history: str, bootstrap: str, seed: str, slowness: str, *clients: str) -> None:
    record, stop = Recorder(Path(history)), threading.Event()
    for client in clients:
        role, name, group, protocol, rack = client.split(",")
        actor = Actor(name, group, protocol, rack, bootstrap, int(slowness), Random(f"{seed} {name}"), record, stop)
        threading.Thread(target=act, args=(role, actor)).start()
    sys.stdin.read()
    stop.set()


main(*sys.argv[1:])
