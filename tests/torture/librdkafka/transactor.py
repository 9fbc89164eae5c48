"""Copies records to the output topic exactly once, in version 1 transactions that also carry other records."""

import threading
import time
from concurrent.futures import Future
from itertools import count

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from torture.history import Begin, End, Ended
from torture.librdkafka.context import TIMEOUT, ClientContext
from torture.librdkafka.writer import Writer
from torture.workload import COMPACTED, OUTPUT, PLAIN

INPUTS_MAX = 200


class Transactor:
    def __init__(self, context: ClientContext) -> None:
        self.context = context
        self.writer = Writer(context)
        self.serials = count()
        # For each partition, the offsets that have been polled and not committed.
        self.inputs: dict[int, list[int]] = {}
        self.start_session()
        self.join()

    def start_session(self) -> None:
        settings = {"transactional.id": self.context.name, "transaction.timeout.ms": 8000}
        while True:
            self.producer = Producer(self.context.producer_settings() | settings)
            self.session = f"{self.context.name}/s{next(self.serials)}"
            try:
                return self.producer.init_transactions(TIMEOUT)
            except KafkaException as error:
                self.context.note(error)
                time.sleep(0.1)

    def join(self) -> None:
        self.inputs.clear()
        self.consumer = Consumer(self.context.consumer_settings())
        self.consumer.subscribe([PLAIN], on_revoke=self.revoked, on_lost=self.revoked)

    def revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for it in partitions:
            self.inputs.pop(it.partition, None)

    def run(self) -> None:
        while self.context.goes_on_after(0.05):
            self.poll()
            transaction = f"{self.context.name}/t{next(self.serials)}"
            self.context.record(Begin(self.context.name, transaction, self.session, 1))
            is_filled = self.fill(transaction)
            choice = self.context.random.randrange(100)
            if not is_filled or choice < 20:
                self.abort(transaction)
            elif choice < 23:
                self.haunt(transaction)
            else:
                self.commit(transaction)
        self.consumer.close()

    def poll(self) -> None:
        """Inputs that were not committed are kept for the next transaction, unless their partition is revoked."""
        for _ in range(max(1, INPUTS_MAX - sum(map(len, self.inputs.values())))):
            if (message := self.consumer.poll(0)) is None:
                break
            index, offset = message.partition(), message.offset()
            if message.error() or index is None or offset is None:
                self.context.note(message.error())
            else:
                self.inputs.setdefault(index, []).append(offset)

    def fill(self, transaction: str) -> bool:
        try:
            self.producer.begin_transaction()
            for topic in (OUTPUT, COMPACTED, OUTPUT):
                self.writer.send(self.producer, topic, transaction)
            for index, offsets in self.inputs.items():
                for offset in offsets:
                    self.writer.send(self.producer, OUTPUT, transaction, f"{PLAIN}-{index}@{offset}")
            if ends := [TopicPartition(PLAIN, index, offsets[-1] + 1) for index, offsets in self.inputs.items()]:
                self.send_offsets(ends)
            # An abort would otherwise drop the records before they are sent.
            return self.producer.flush(TIMEOUT) == 0
        except (KafkaException, TimeoutError) as error:
            self.context.note(repr(error))
            return False

    def send_offsets(self, ends: list[TopicPartition]) -> None:
        """librdkafka can block here forever when the coordinator has left the cluster, whatever the timeout."""
        producer, membership = self.producer, self.consumer.consumer_group_metadata()
        outcome: Future[None] = Future()

        def send() -> None:
            try:
                producer.send_offsets_to_transaction(ends, membership, TIMEOUT)
                outcome.set_result(None)
            except KafkaException as error:
                outcome.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        outcome.result(TIMEOUT + 1)

    def commit(self, transaction: str) -> None:
        self.context.record(End(transaction, "commit"))
        try:
            self.producer.commit_transaction(TIMEOUT)
            self.context.record(Ended(transaction))
            self.inputs.clear()
        except KafkaException as error:
            # Only the group's offsets can tell now whether the inputs were copied.
            self.context.note(error)
            self.start_session()
            self.consumer.close()
            self.join()

    def abort(self, transaction: str) -> None:
        self.context.record(End(transaction, "abort"))
        try:
            self.producer.abort_transaction(TIMEOUT)
            self.context.record(Ended(transaction))
        except KafkaException as error:
            self.context.note(error)
            self.start_session()

    def haunt(self, transaction: str) -> None:
        zombie = self.producer
        self.start_session()
        self.context.record(End(transaction, "zombie"))
        try:
            zombie.commit_transaction(TIMEOUT)
            self.context.record(Ended(transaction))
        except KafkaException as error:
            self.context.note(error)
