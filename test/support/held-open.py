"""Holds all that could spoil a checkpoint. For each line on 0.0.0.0:7000, it reports what has become of it."""
import ctypes, json, mmap, os, pty, socket, sys, tempfile, threading, time

address = sys.argv[1]


def ask(connection):
    try:
        connection.sendall(b"ping\n")
        return connection.recv(5).decode().strip() or "closed"
    except ConnectionError:
        return "reset"


def dial(host, family=socket.AF_INET):
    connection = socket.socket(family)
    connection.connect((host, 7))
    assert ask(connection) == "ping"
    return connection


def wait_on(name, connection):
    """Never writes, so it learns nothing unless it is told."""
    def wait():
        try:
            connection.recv(1)
        except ConnectionError:
            pass
        woken.append(name)
    threading.Thread(target=wait, daemon=True).start()


woken = []
by_name, by_address = dial("echo.test"), dial(address)
wait_on("reader", dial("echo.test"))
wait_on("mapped", dial("::ffff:" + address, socket.AF_INET6))
half = dial("echo.test")
half.shutdown(socket.SHUT_WR)
wait_on("half open", half)
dial(address).close()

datagrams = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
datagrams[0].connect((address, 9))
datagrams[1].connect(("127.0.0.1", 53))

listener = socket.create_server(("0.0.0.0", 7000))
inner = socket.create_connection(("127.0.0.1", 7000)), listener.accept()[0]
closed = socket.create_connection(("127.0.0.1", 7000)), listener.accept()[0]
for end in closed:
    end.close()

master, slave = pty.openpty()
os.mkdir("watched")
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b"watched", 0x100)
backing = open("mapped", "w+b")
backing.truncate(4096)
mapped = mmap.mmap(backing.fileno(), 4096)
mapped[:5] = b"dirty"
deleted = tempfile.TemporaryFile(buffering=0)
deleted.write(b"unnamed")
print("ready", flush=True)

while True:
    client = listener.accept()[0]
    inner[0].send(b"inner")
    os.write(master, b"typed\n")
    made = f"watched/{time.time_ns()}"
    open(made, "w").close()
    connections = [ask(by_name), ask(by_address)]
    give_up_at = time.time() + 10
    while "reset" in connections and len(woken) < 3 and time.time() < give_up_at:
        time.sleep(0.01)
    client.sendall(json.dumps({
        "connections": connections,
        "woken": sorted(woken),
        "fresh": [ask(dial("echo.test")), ask(dial(address))],
        "inner": inner[1].recv(5).decode(),
        "terminal": os.read(slave, 6).decode(),
        "watched": made.split("/")[1].encode() in os.read(watch, 4096),
        "mapped": [mapped[:5].decode(), open("mapped").read(5)],
        "deleted": os.pread(deleted.fileno(), 99, 0).decode(),
    }).encode())
    client.close()
