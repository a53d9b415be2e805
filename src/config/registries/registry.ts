import { StockadeError } from '../../core/errors.ts';
import { type Endpoint, parseEndpoint } from '../../core/hostname.ts';
import { userInfoOf } from '../../core/user-info.ts';
import type { ClientSettings, Rule } from '../../policy/network.ts';

export interface Login {
  as: 'bearer' | 'basic';
  /** A token, or `user:password`. */
  value: string;
}

export interface Registry {
  /** It holds no login, and its path ends in a slash. */
  url: URL;
  endpoint: Endpoint;
  login: Login | undefined;
}

/** What is particular to one preset's client. */
export interface Plan {
  /** All that may be downloaded from, each with what lies under its path. */
  sources: Registry[];
  /** The login that the host's settings have for one that has none in its URL. */
  loginFor(url: URL): Login | undefined;
  /** Further rules for a source. Their paths start from the source's. */
  moreRules?(source: Registry): Pick<Rule, 'verdict' | 'methods' | 'paths' | 'answer'>[];
  /** `inside` gives the URL by which a guest reaches a registry. */
  clients(inside: (registry: Registry) => URL): ClientSettings;
}

export const REGISTRY_FORM = 'an http or https URL with no query, such as https://mirror.example/path/';

/** The path becomes a rule and a line of the guest's settings, so it may hold nothing that means more in those. */
export function parseRegistry(text: string): Registry | undefined {
  const given = /\s|\$\{/.test(text) || text.length > 8192 ? null : URL.parse(text);
  if (!given || !/^https?:$/.test(given.protocol) || given.search || given.hash) return undefined;
  const endpoint = parseEndpoint(given.host, given.protocol === 'https:' ? 443 : 80);
  if (!endpoint || /[^\w.~@+:=%/-]/.test(given.pathname)) return undefined;
  const value = userInfoOf(given);
  const url = new URL(given.origin + `${given.pathname}/`.replace(/\/+/g, '/'));
  return { url, endpoint, login: value ? { as: 'basic', value } : undefined };
}

/** To use the public registry in place of one that cannot be read would invite another's package of the same name. */
export function hostRegistry(text: string, setting: string): Registry {
  const registry = parseRegistry(text);
  if (registry) return registry;
  throw new StockadeError('invalid_argument', `this host's setting for ${setting} is not ${REGISTRY_FORM}`);
}
