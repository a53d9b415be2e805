import { StockadeError } from '../../core/errors.ts';
import type { Host } from '../../core/hostname.ts';
import { isWildcard } from '../../core/hostname.ts';
import type { Sensitive } from '../../core/sensitive.ts';
import {
  type Credential,
  PRESET_NAMES,
  type Preset,
  type PresetName,
  type Presets,
  type Rule,
} from '../../policy/network.ts';
import type { HostView } from '../host-view.ts';
import { isLoopback } from '../serve-section.ts';
import { aptPlan } from './apt.ts';
import { npmPlan } from './npm.ts';
import { pipPlan } from './pip.ts';
import type { Login, Plan, Registry } from './registry.ts';
import type { RegistriesSettings } from './section.ts';

/** For people: where a preset leads, or why it cannot be used. */
export type RegistryReport = { sources: { url: string; withLogin: boolean }[] } | { problem: string };

export interface FoundPresets {
  presets: Presets;
  logins: Record<string, Sensitive>;
  registries: Record<PresetName, RegistryReport>;
}

const MAX_SOURCES = 256;

/** The same login has the same key wherever it is found, so that rules which overlap agree on it. */
function credentialFor({ as, value }: Login, url: URL, logins: FoundPresets['logins']): Credential {
  const keys = Object.keys(logins);
  const key = keys.find((known) => logins[known]?.sensitive === value) ?? `${url.host}#${keys.length + 1}`;
  logins[key] = { sensitive: value };
  return as === 'bearer' ? { login: key, as } : { login: key, as: 'basic' };
}

function sourcesOf(name: PresetName, plan: Plan, { also, logins }: RegistriesSettings[PresetName]): Registry[] {
  const byUrl = new Map<string, Registry>();
  for (const source of [...plan.sources, ...(also ?? [])])
    byUrl.set(source.url.href, byUrl.get(source.url.href) ?? source);
  if (byUrl.size > MAX_SOURCES) throw new StockadeError('too_large', `${name} has more than ${MAX_SOURCES} registries`);
  return [...byUrl.values()].map((source) => {
    const login = logins ? (source.login ?? plan.loginFor(source.url)) : undefined;
    if (login?.as === 'bearer' && /[^ -~]/.test(login.value))
      throw new StockadeError('invalid_argument', `this host's token for ${source.url} cannot go in a header`);
    return { ...source, login };
  });
}

function presetOf(name: PresetName, plan: Plan, sources: Registry[], logins: FoundPresets['logins']): Preset {
  // Inside, loopback is the sandbox's own.
  const local = [
    ...new Set(sources.map(({ endpoint }) => endpoint.host).filter((host) => isLoopback(host) || isWildcard(host))),
  ];
  const standIn = (host: Host): string | undefined => {
    const index = local.indexOf(host);
    return index < 0 ? undefined : `${name}${index > 0 ? index + 1 : ''}.mirror.internal`;
  };
  // Over plain HTTP the gate sends a login only to an endpoint that is pinned.
  const pinned = new Set(
    sources.filter(({ url, login }) => login && url.protocol === 'http:').map(({ url }) => url.origin),
  );
  // Of the rules that match, the first gives the login, so a registry comes before one whose path holds it.
  const deepestFirst = sources.toSorted((a, b) => b.url.pathname.length - a.url.pathname.length);
  const rules = deepestFirst.flatMap((source): Rule[] => {
    const { url, endpoint, login } = source;
    const where: Pick<Rule, 'label' | 'host' | 'ports'> = {
      label: `preset:${name}`,
      host: standIn(endpoint.host) ?? endpoint.host,
      ports: [[endpoint.port, endpoint.port]],
    };
    const download: Rule = {
      ...where,
      verdict: 'allow',
      methods: ['GET', 'HEAD'],
      ...(url.pathname !== '/' && { paths: [`${url.pathname}**`] }),
      downloadOnly: true,
      // The public ones too: a company's DNS may lead their names to its own cache. No guest chooses these names.
      mayBePrivate: true,
      ...((standIn(endpoint.host) || pinned.has(url.origin)) && { via: endpoint }),
      ...(login && { credential: credentialFor(login, url, logins) }),
    };
    const more = plan.moreRules?.(source) ?? [];
    return [
      download,
      ...more.map((rule) => ({ ...where, ...rule, paths: rule.paths?.map((path) => url.pathname + path) })),
    ];
  });
  const inside = ({ url, endpoint }: Registry): URL =>
    Object.assign(new URL(url), { hostname: standIn(endpoint.host) ?? url.hostname });
  return { rules, clients: plan.clients(inside) };
}

/** It only reads files. A preset that the host's settings spoil is left out, and harms no other. */
export function findPresets(settings: RegistriesSettings, host: HostView): FoundPresets {
  const plans: Record<PresetName, () => Plan> = {
    npm: () => npmPlan(settings.npm, host),
    pip: () => pipPlan(settings.pip, host),
    apt: () => aptPlan(settings.apt, host),
  };
  const found: FoundPresets = { presets: {}, logins: {}, registries: {} as FoundPresets['registries'] };
  for (const name of PRESET_NAMES) {
    try {
      const plan = plans[name]();
      const sources = sourcesOf(name, plan, settings[name]);
      found.presets[name] = presetOf(name, plan, sources, found.logins);
      found.registries[name] = {
        sources: sources.map(({ url, login }) => ({ url: url.href, withLogin: Boolean(login) })),
      };
    } catch (error) {
      const problem = `${StockadeError.from(error).message}. Correct it, or set registries.${name}.url in the config`;
      found.registries[name] = { problem };
    }
  }
  return found;
}
