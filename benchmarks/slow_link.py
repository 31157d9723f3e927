"""An ssh ProxyCommand to the loopback's port 22 that adds a round-trip time, given in milliseconds."""

import os
import queue
import socket
import sys
import threading
import time


def forward(source, target, seconds):
    """Later data does not wait for earlier data, as on a real link."""
    under_way = queue.SimpleQueue()

    def deliver():
        while True:
            due, data = under_way.get()
            time.sleep(max(0, due - time.monotonic()))
            if not data:
                os._exit(0)
            target.write(data)
            target.flush()

    threading.Thread(target=deliver).start()
    data = True
    while data:
        data = source.read1(1 << 16)
        under_way.put((time.monotonic() + seconds, data))


if __name__ == "__main__":
    server, one_way = socket.create_connection(("127.0.0.1", 22)), float(sys.argv[1]) / 2000
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=forward, args=(sys.stdin.buffer, server.makefile("wb"), one_way)).start()
    forward(server.makefile("rb"), sys.stdout.buffer, one_way)
