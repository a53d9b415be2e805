"""Sends small requests, each for a path of its own, which the reply must repeat. Prints their times as JSON."""
import json, os, select, socket, ssl, sys, time

job = json.loads(sys.argv[1])
headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": job["host"], **job.get("headers", {})}.items())
prefix = job.get("under", "/small") + "/" + os.urandom(8).hex()
context = None
if "trust" in job:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(os.path.expandvars(job["trust"]))


class Connection:
    def __init__(self):
        self.socket = socket.create_connection((job["host"], job["port"]), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname=job["host"])

    def fileno(self):
        return self.socket.fileno()

    def send(self, name):
        path = f"{prefix}/{name}"
        self.ending = f"\r\n\r\n{path}".encode()
        self.socket.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode())

    def receive(self):
        reply = b""
        while not reply.endswith(self.ending):
            more = self.socket.recv(65536)
            reply += more
            if not more or not b"HTTP/1.1 200 ".startswith(reply[:13]):
                sys.exit(f"Wrong reply: {reply!r}")


def opened(name):
    connection = Connection()
    connection.send(name)
    connection.receive()
    return connection


def timed(task, *args):
    started = time.perf_counter()
    task(*args)
    return (time.perf_counter() - started) * 1000


def kept_alive(count):
    connection = opened("first")
    return [timed(lambda: (connection.send(n), connection.receive())) for n in range(count)]


def reconnecting(count):
    return [timed(lambda: opened(n).socket.close()) for n in range(count)]


def together(count):
    """Gives one time, for them all. Each connection has one request in flight."""
    connections = [opened(f"first-{n}") for n in range(job["connections"])]

    def drain():
        for n, connection in enumerate(connections):
            connection.send(n)
        sent = len(connections)
        while connections:
            for connection in select.select(connections, [], [], 30)[0] or sys.exit("No reply"):
                connection.receive()
                if sent < count:
                    connection.send(sent)
                    sent += 1
                else:
                    connections.remove(connection)

    return [timed(drain)]


print(json.dumps({"kept-alive": kept_alive, "reconnecting": reconnecting, "together": together}[job["mode"]](job["count"])))
