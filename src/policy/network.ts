import type { Endpoint, Host } from '../core/hostname.ts';

/** Where a value that the gate adds comes from. It names the value, and never holds it. */
export type CredentialSource =
  /** A secret of the vault. */
  | { secret: string }
  /** An identity token for this audience, minted for the request. */
  | { audience: string }
  /** A login that the host's own settings have for a registry, by its key in `Config.logins`. */
  | { login: string };

export type CredentialPlacement =
  | { as: 'bearer' }
  /** With no `user`, the value is itself `user:password`. */
  | { as: 'basic'; user?: string }
  | { as: 'header'; header: string; prefix?: string }
  /** Replaces this text in the path and the query. */
  | { as: 'placeholder'; placeholder: string };

export type Credential = CredentialSource & CredentialPlacement;

/** A reply that the gate makes itself, sending nothing upstream. */
export interface LocalAnswer {
  status: number;
  json: unknown;
}

/** One line of a policy's `network`, normalised. */
export interface Rule {
  verdict: 'allow' | 'ask' | 'deny';
  /** How decisions name it, such as `network[2]` or `preset:npm`. */
  label: string;
  /** A name, `*.name`, `*`, an address or a range. */
  host: string;
  /** Inclusive spans. Unset: 80 and 443, or all for `deny`. */
  ports?: [first: number, last: number][];
  /** In capitals. */
  methods?: string[];
  paths?: string[];
  credential?: Credential;
  via?: Endpoint;
  /** For presets: no request body and no upgrade, and the guest's own credentials are dropped. */
  downloadOnly?: boolean;
  /** For presets: the host's own settings name this registry, so it may lie at a private address. */
  mayBePrivate?: boolean;
  answer?: LocalAnswer;
}

/** What points a guest's programs at something. */
export interface ClientSettings {
  env: Record<string, string>;
  /** By absolute path. They are written where the guest's root is writable. */
  files: Record<string, string>;
}

export const PRESET_NAMES = ['npm', 'pip', 'apt'] as const;
export type PresetName = (typeof PRESET_NAMES)[number];

export interface Preset {
  rules: Rule[];
  clients: ClientSettings;
}

export type Presets = Partial<Record<PresetName, Preset>>;

/** What a caller asked for through E2B's API or `--allow`, as it was given. It is a second layer under the policy. */
export interface CallerNetwork {
  allowInternetAccess?: boolean;
  /** Besides E2B's forms: a port after any of them, and `preset:NAME`. */
  allowOut?: string[];
  denyOut?: string[];
  /** Headers to set, by name or `*.name`. Values may be credentials. */
  rules?: Record<string, { transform?: { headers?: Record<string, string> } }[]>;
  egressProxy?: { address: string; username?: string; password?: string };
  allowPublicTraffic?: boolean;
  maskRequestHost?: string;
  httpsPorts?: number[];
}

interface FromGuest {
  caller: CallerNetwork;
  host: Host;
}

export type NetworkAction =
  /** To look a name up. It is allowed if any connection to it could be, with or without approval. */
  | ({ type: 'resolve' } & FromGuest)
  | ({ type: 'connect'; port: number } & FromGuest)
  /** `target` is the path and query, one byte to a character, as sent. An upgrade's `method` is `WEBSOCKET`. */
  | ({ type: 'request'; port: number; tls: boolean; method: string; target: string; hasBody: boolean } & FromGuest)
  /** To dial the address that an allowed host led to. `own` are this machine's addresses. */
  | ({ type: 'dial'; port: number; address: Host; own: Host[] } & FromGuest)
  /** To have this second layer. It is denied if it reaches past the operator's ceiling. */
  | { type: 'set-network'; caller: CallerNetwork }
  /** To reach a port of the sandbox. */
  | { type: 'preview'; caller: CallerNetwork; port: number; withToken: boolean };

/** What a decision adds for the gate. None of it is secret. */
export interface NetworkTerms {
  /**
   * For `connect`. With `always`, only HTTP may pass, and the verdict says no more than that some request could.
   * With `if-http`, requests are decided one by one, and the verdict is for a connection that carries anything else.
   */
  inspect?: 'always' | 'if-http';
  /** Dial this, unchecked, in place of the host. */
  via?: Endpoint;
  credential?: Credential;
  /** The key of the caller's `rules` whose headers this request gets. */
  callerRule?: string;
  downloadOnly?: boolean;
  answer?: LocalAnswer;
  /** For a denial: the narrowest rule that would permit it, as one line of YAML, if a rule can. */
  suggestion?: string;
}
