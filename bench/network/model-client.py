"""Calls a model's API, and prints milliseconds by its own clock, as JSON."""
import http.client, json, os, selectors, sys, time

mode, host, port, path, count = sys.argv[1:]
HEADERS = {"Authorization": "Bearer " + os.environ.get("SESSION_TOKEN", "none")}
# As the quickest of tools would take. The last turn is written to the history meanwhile.
BETWEEN_TURNS = 0.005


def send(connection, model, messages):
    body = json.dumps({"model": model, "stream": True, "max_tokens": 100, "messages": messages}).encode()
    started = time.perf_counter()
    connection.request("POST", path, body, HEADERS)
    return started


def finish(reply):
    rest = reply.read()
    assert reply.status == 200 and rest.endswith(b"[DONE]\n\n"), rest[-300:]


def connect():
    return http.client.HTTPConnection(host, int(port), timeout=120)


def say(role, text):
    return {"role": role, "content": text}


def first_token():
    connection = connect()
    for turn in range(int(count)):
        started = send(connection, "paced", [say("user", f"Turn {turn}")])
        reply = connection.getresponse()
        reply.readline()
        yield (time.perf_counter() - started) * 1000
        finish(reply)
        time.sleep(BETWEEN_TURNS)


def later_tokens():
    """Each carries the time at which it was sent."""
    connection = connect()
    for _ in range(int(count)):
        send(connection, "paced", [say("user", "Go")])
        for line in connection.getresponse():
            if line.startswith(b"data: {") and (sent := json.loads(line[6:]).get("sent")):
                yield (time.monotonic_ns() - int(sent)) / 1e6


def conversation():
    connection, messages = connect(), []
    for turn in range(int(count)):
        messages.append(say("user", f"Turn {turn}. " + "word " * 100))
        started = send(connection, "instant", messages)
        finish(connection.getresponse())
        yield (time.perf_counter() - started) * 1000
        messages.append(say("assistant", "word"))


def together(model):
    connections = [connect() for _ in range(int(count))]
    for index, connection in enumerate(connections):
        send(connection, model, [say("user", f"Stream {index}")])
    selector = selectors.DefaultSelector()
    for connection in connections:
        selector.register(connection.sock, selectors.EVENT_READ, bytearray())
    while selector.get_map():
        for (stream, _, _, tail), _ in selector.select():
            data = stream.recv(65536)
            assert data, tail
            tail[:] = (tail + data)[-300:]
            assert b'"error"' not in tail, tail
            if b"[DONE]" in tail:
                selector.unregister(stream)
    return []


MODES = {"first": first_token, "later": later_tokens, "conversation": conversation}
print(json.dumps(list(MODES[mode]() if mode in MODES else together(mode))))
