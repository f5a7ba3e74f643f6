"""A TCP relay on loopback. Behind it a shared server can seem stopped, frozen or slow to one client alone."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self._target, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.url = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self.mend()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        self._down = True
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def limit(self, bytes_per_second):
        self._rate = bytes_per_second

    def mend(self):
        self._down, self._rate = False, float("inf")

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                if self._down:
                    caller.close()
                    continue
                self._sockets += (pair := [caller, socket.create_connection(self._target)])
                for source, sink in (pair, pair[::-1]):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(4096):
                while not (rate := self._rate):
                    time.sleep(0.02)
                time.sleep(len(data) / rate)
                sink.sendall(data)
