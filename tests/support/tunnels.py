"""A forward proxy on loopback, which speaks HTTP CONNECT and SOCKS5 and leads only to one local port."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(ConnectionError):
            first = self.rfile.read(1)
            if self._socks() if first == b"\x05" else self._connect():
                self._relay()

    def _counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def _admits(self, protocol, host, login):
        self.server.seen.add((protocol, host))
        return login == self.server.login

    def _socks(self):
        login = None
        if 2 in self._counted():
            self.wfile.write(b"\x05\x02")
            self.rfile.read(1)
            login = f"{self._counted().decode()}:{self._counted().decode()}"
            self.wfile.write(b"\x01\x00")
        else:
            self.wfile.write(b"\x05\x00")
        is_name = self.rfile.read(4)[3] == 3
        host = self._counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        self.rfile.read(2)
        admitted = self._admits("socks5", host, login)
        self.wfile.write(bytes([5, 0 if admitted else 2, 0, 1, *[0] * 6]))
        return admitted

    def _connect(self):
        host = self.rfile.readline().split()[1].decode().rpartition(":")[0]
        login = None
        while line := self.rfile.readline().strip():
            if line.lower().startswith(b"proxy-authorization"):
                login = base64.b64decode(line.split()[-1]).decode()
        admitted = self._admits("http", host, login)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" if admitted else b"HTTP/1.1 407 No\r\n\r\n")
        return admitted

    def _relay(self):
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            other = {self.connection: target, target: self.connection}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)


@contextmanager
def tunnel(target_port):
    """Yield the proxy. `seen` has each requested protocol and host, and `login` is what it demands."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        server.target_port, server.seen, server.login = target_port, set(), None
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
