import { z } from 'zod';
import { section } from '../../policy/schema.ts';
import { listOf, parsedText } from '../parsed-text.ts';
import { parseRegistry, REGISTRY_FORM } from './registry.ts';

export const NPM_SCOPE = /^@[\w.~-]+$/;

const url = parsedText(parseRegistry, REGISTRY_FORM);
const urls = listOf(url, '[https://mirror.example/path/]');
const common = {
  url: url.nullish(),
  also: urls,
  logins: z.boolean({ error: 'expected true or false' }).default(true),
};

export const registriesSection = section({
  npm: section({
    ...common,
    scopes: z
      .record(z.string().regex(NPM_SCOPE), url, { error: 'expected scopes and their URLs, such as { "@acme": URL }' })
      .nullish(),
  }),
  pip: section({ ...common, extra: urls }),
  apt: section({ ...common, security: url.nullish() }),
});

export type RegistriesSettings = z.output<typeof registriesSection>;
