import type { ConnectionOptions, SecureContextOptions, TLSSocket } from 'node:tls';

/** As Kubernetes names a pod. */
export const WORKER_NAME = /^[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?$/;

/** Every replica's certificate has this name, so the address at which one is reached does not matter. */
export const REPLICA_HOST = 'replica.stockade.invalid';

export type Role = 'replica' | 'worker';

/** Whom a certificate of the cluster's CA names. */
export interface Peer {
  role: Role;
  name: string;
  /** A worker's certificates hold only while this is the enrolment on record for its name. */
  enrolment?: string;
}

/** PEM. `cert` is a chain, and `trust` is every CA of the cluster. */
export interface Credentials {
  key: string;
  cert: string;
  trust: string;
}

const URI = /^URI:urn:stockade:(replica|worker):([\w.%-]+)(?::([0-9a-f-]+))?(?:, DNS:[a-z.]+)?$/;

export function uriOf({ role, name, enrolment }: Peer): string {
  const escaped = name.replace(/[^\w.-]/g, (character) => `%${character.charCodeAt(0).toString(16)}`);
  return `urn:stockade:${role}:${escaped}${enrolment ? `:${enrolment}` : ''}`;
}

/** Undefined unless the other end has shown a certificate of the cluster that holds now. */
export function peerOf(socket: TLSSocket): (Peer & { notAfterMs: number }) | undefined {
  const certificate = socket.authorized ? socket.getPeerCertificate() : undefined;
  const [, role, name, enrolment] = URI.exec(certificate?.subjectaltname ?? '') ?? [];
  // A resumed session shows the certificate of its first handshake, whose dates OpenSSL does not check again.
  const notAfterMs = Date.parse(certificate?.valid_to ?? '');
  return name && Date.now() < notAfterMs ? { role: role as Role, name, enrolment, notAfterMs } : undefined;
}

/** The cluster's CA may be an intermediate one, whose own issuer is then not trusted. */
export function contextOf({ key, cert, trust }: Partial<Credentials> & { trust: string }): SecureContextOptions {
  return { key, cert, ca: trust, minVersion: 'TLSv1.3', allowPartialTrustChain: true };
}

/** For `tls.connect`. The handshake fails unless the other end is a replica. */
export function towardsReplica(credentials: Parameters<typeof contextOf>[0]): ConnectionOptions {
  return { ...contextOf(credentials), servername: REPLICA_HOST, rejectUnauthorized: true };
}
