import { readFileSync } from 'node:fs';
import type { Defer } from '../scope.ts';
import type { Bench } from '../section.ts';
import type { Box, Side } from '../side.ts';
import { Stockade } from '../stockade.ts';
import { place, placeClient } from './client.ts';
import { HOSTS, LOOPBACK, PORTS, type Upstream } from './servers.ts';

/** A client that trusts only this proves that its TLS was not opened. */
export const UPSTREAM_CA = 'upstream.pem';
/** And one that trusts only this proves that it was. */
export const GATE_CA = '$NODE_EXTRA_CA_CERTS';

/** A server whose sandboxes reach the upstream: as a whole under one name, and with the secret added under another. */
export async function startGated({ signal }: Bench, upstream: Upstream, defer: Defer): Promise<Stockade> {
  const rule = (host: string, port: number): object => ({ allow: `${host}:${port}`, via: `${LOOPBACK}:${port}` });
  const network = [
    rule(HOSTS.whole, PORTS.http),
    rule(HOSTS.whole, PORTS.https),
    { ...rule(HOSTS.inspected, PORTS.https), credential: { secret: 'token', as: 'bearer' } },
  ];
  const config = { trust: [upstream.certificate], defaultPolicy: 'bench', policies: { bench: { network } } };
  const stockade = await Stockade.start(0, signal, defer, config);
  await stockade.setSecret('token', HOSTS.inspected, upstream.secret);
  return stockade;
}

export async function createClient(side: Side, { certificate }: Upstream): Promise<Box> {
  const box = await side.create();
  await placeClient(box);
  await place(box, UPSTREAM_CA, readFileSync(certificate, 'utf8'));
  return box;
}
