import type { Endpoint } from '../core/hostname.ts';
import type { Sensitive } from '../core/sensitive.ts';

export interface UpstreamProxy extends Endpoint {
  protocol: 'http' | 'https' | 'socks5';
  /** `user:password`. */
  login?: Sensitive;
}

/** How the gate reaches the outside. It grants nothing. */
export interface GateSettings {
  /** Certificates in PEM, of all the CAs that upstream servers are checked against besides Node's own. */
  trust: string[];
  /** DNS servers, as `address` or `address:port`. With none, the host's own lookup is used. */
  resolvers: string[];
  proxy?: UpstreamProxy;
  /** What is dialled without the proxy: names, each with all that is under it, addresses, ranges, or `*`. */
  noProxy: string[];
}
