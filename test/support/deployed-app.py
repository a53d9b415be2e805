"""A server to deploy. It answers with its variable V, and does as its path says."""
import os, signal, socketserver, threading

V = os.environ.get("V", "")
BOOT = os.urandom(8).hex()
is_hung = False


def say(text):
    os.write(1, f"{text}\n".encode())


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        global is_hung
        lines = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        if not lines:
            return
        path = lines[0].split()[1]
        length = sum(int(line[15:]) for line in lines if line.lower().startswith("content-length:"))
        if path == "/hold":
            say(f"holding {V}")
        body = self.rfile.read(length).decode()
        if path == "/crash":
            say("crashing")
            os._exit(3)
        if is_hung:
            threading.Event().wait()
        is_hung = path == "/hang"
        if path == "/say":
            say(body)
        reply = os.popen(body).read() if path == "/sh" else BOOT if path == "/boot" else V
        status = 500 if path == "/ill" else 200
        self.wfile.write(f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(reply)}\r\n\r\n{reply}".encode())


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


signal.signal(signal.SIGTERM, lambda *_: (say(f"term {V}"), os._exit(0)))
say(f"up {V}")
Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
