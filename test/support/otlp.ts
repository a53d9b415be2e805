import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

/** The fields of a protobuf message, by number. Each is a list, since any may be repeated. */
function fieldsOf(bytes) {
  const fields = {};
  let at = 0;
  const varint = () => {
    let value = 0n;
    for (let shift = 0n; ; shift += 7n) {
      value |= BigInt(bytes[at] & 127) << shift;
      if (bytes[at++] < 128) return Number(value);
    }
  };
  const take = (length) => bytes.subarray(at, (at += length));
  while (at < bytes.length) {
    const tag = varint();
    const value = { 0: varint, 1: () => take(8), 2: () => take(varint()), 5: () => take(4) }[tag & 7]();
    (fields[tag >> 3] ??= []).push(value);
  }
  return fields;
}

function attributesOf(list = []) {
  return Object.fromEntries(
    list.map(fieldsOf).map(({ 1: [key], 2: [any] }) => {
      const { 1: text, 2: yes, 3: whole, 4: real } = fieldsOf(any);
      return [String(key), text ? String(text) : yes ? yes[0] === 1 : (whole?.[0] ?? real?.[0].readDoubleLE())];
    }),
  );
}

function spanOf(bytes) {
  const span = fieldsOf(bytes);
  const hex = (field) => field?.[0].toString('hex');
  const ms = (field) => Number(field[0].readBigUInt64LE() / 1_000_000n);
  return {
    ...{ trace: hex(span[1]), id: hex(span[2]), parent: hex(span[4]), name: String(span[5]) },
    ...{ startMs: ms(span[7]), endMs: ms(span[8]), attributes: attributesOf(span[9]) },
    events: (span[11] ?? []).map((event) => String(fieldsOf(event)[2])),
    links: (span[13] ?? []).map((link) => hex(fieldsOf(link)[2])),
    failed: fieldsOf(span[15]?.[0] ?? Buffer.alloc(0))[3]?.[0] === 2,
  };
}

/** A receiver of OTLP over HTTP. Set `status` to make it refuse. */
export async function startCollector() {
  const collector = { spans: [], requests: [], status: 200 };
  const server = createServer(async (request, response) => {
    const body = await buffer(request);
    collector.requests.push({ url: request.url, headers: request.headers, body });
    for (const resource of collector.status === 200 ? fieldsOf(body)[1] : [])
      for (const scope of fieldsOf(resource)[2]) collector.spans.push(...fieldsOf(scope)[2].map(spanOf));
    response.writeHead(collector.status).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(collector, { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() });
}
