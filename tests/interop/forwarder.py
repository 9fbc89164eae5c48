"""A TCP forwarder in front of one port, as a port mapping or a load balancer would be."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.wire import Address


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


@contextmanager
def forwarding(front: Address, back: Address) -> Iterator[None]:
    """While nothing listens at `back`, connections are accepted and then closed."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(back) as upstream:
                for end in (self.request, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                responses = threading.Thread(target=copy, args=(upstream, self.request), daemon=True)
                responses.start()
                copy(self.request, upstream)
                responses.join()

    with Server(front, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
