import type { Role } from '../core/roles.ts';
/** An API key, as far as secrets are concerned. */
export interface Actor {
  id: string;
  project: string;
  role: Role;
}

export const GRANTS = ['client_credentials', 'refresh_token'] as const;

/** With this, what is sent is an access token, and the secret's value is the client's secret or the refresh token. */
export interface Renewal {
  url: string;
  grant: (typeof GRANTS)[number];
  clientId: string;
  /** Where the client's id and secret go: in an Authorization header, or in the body. */
  clientAuth: 'basic' | 'body';
  scope?: string;
  audience?: string;
}

/** All of a secret that may be shown. A change makes a new one. */
export interface Secret {
  id: string;
  project: string;
  name: string;
  version: number;
  /** With none, only its maker may use it. */
  hosts: string[];
  /** Whether runner keys' own rules may use it. What a runner key sets always is. */
  shared: boolean;
  metadata: Record<string, string>;
  /** Who set this version. */
  maker: Pick<Actor, 'id' | 'role'>;
  renewal: Renewal | null;
  expiresAtMs: number | null;
  createdAtMs: number;
  updatedAtMs: number;
}

/** All of a secret that is sealed. */
export interface Contents {
  value: string;
  /** For the grant `refresh_token`, unless the client is a public one. */
  clientSecret?: string;
}
