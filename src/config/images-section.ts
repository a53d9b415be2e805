import { z } from 'zod';
import { type Endpoint, type Host, parseEndpoint } from '../core/hostname.ts';
import { DOCKER_HUB, DOCKER_HUB_HOST, registryNamed } from '../core/image-reference.ts';
import { GiB, MiB } from '../core/units.ts';
import { spaceOf } from '../policy/reserved.ts';
import { duration, section, size } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';
import { parsedText } from './parsed-text.ts';
import { yesOrNo } from './receiver.ts';

/** A registry, token service or blob store that the operator vouches for. It may lie at a private address. */
export interface ImageHost extends Endpoint {
  /** As a reference has it. */
  name: string;
  plainHttp: boolean;
  /** The address that the operator pinned it to. */
  via?: Endpoint;
}

export interface ImagesSettings {
  hosts: ImageHost[];
  /** Of one image, both as it is sent and unpacked. */
  maxBytes: number;
  /** For how long a public registry's word on a tag stands. */
  recheckMs: number;
}

const hostKeys = section({
  plainHttp: yesOrNo.default(false),
  via: parsedText((text) => parseEndpoint(text), 'a host and a port, such as 10.0.0.7:5000').optional(),
});

function hostOf(written: string, { plainHttp, via }: z.output<typeof hostKeys>): ImageHost | string {
  const name = written.includes('/') ? undefined : registryNamed(written);
  const endpoint = name && parseEndpoint(name === DOCKER_HUB ? DOCKER_HUB_HOST : name, plainHttp ? 80 : 443);
  if (!name || !endpoint) return 'expected a host, with its port unless that is 443, such as "127.0.0.1:5000"';
  const address = endpoint.host === 'localhost' ? ('127.0.0.1' as Host) : endpoint.host;
  const space = spaceOf(address);
  if (space === 'sealed' && !via) return 'this is a link-local or cloud metadata address, which only "via" leads to';
  const pinned = via ?? (space === 'private' ? { host: address, port: endpoint.port } : undefined);
  return { name, ...endpoint, plainHttp, ...(pinned && { via: pinned }) };
}

export const imagesSection = (_: Surroundings): z.ZodType<ImagesSettings> =>
  section({
    hosts: z
      .record(z.string(), hostKeys, { error: 'expected a mapping, such as { "127.0.0.1:5000": { plainHttp: true } }' })
      .nullish(),
    maxSize: size(16 * MiB, 1024 * GiB).optional(),
    recheck: duration(0, 365 * 86_400_000).optional(),
  }).transform(({ hosts: written, maxSize, recheck }, context) => {
    const hosts: ImageHost[] = [];
    for (const [key, keys] of Object.entries(written ?? {})) {
      const refuse = (message: string): void => context.addIssue({ code: 'custom', path: ['hosts', key], message });
      const host = hostOf(key, keys);
      if (typeof host === 'string') refuse(host);
      else if (hosts.some(({ name }) => name === host.name)) refuse(`${host.name} is listed twice`);
      else hosts.push(host);
    }
    return { hosts, maxBytes: maxSize ?? 32 * GiB, recheckMs: recheck ?? 600_000 };
  });
