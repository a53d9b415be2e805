import type { Config } from '../../config/config.ts';

/**
 * Where a stranger can publish, or read what is sent. No such list is complete: these are the ones
 * that policies often name. Wildcards right over a public suffix are refused when the config is loaded.
 */
const SHARED_HOSTS = `
  github.com api.github.com uploads.github.com gist.github.com raw.githubusercontent.com gist.githubusercontent.com
  gitlab.com bitbucket.org api.bitbucket.org codeberg.org huggingface.co
  cdn.jsdelivr.net unpkg.com
  s3.amazonaws.com storage.googleapis.com www.googleapis.com
  docs.google.com drive.google.com script.google.com sites.google.com api.dropboxapi.com content.dropboxapi.com
  slack.com hooks.slack.com discord.com api.telegram.org api.notion.com
  api.openai.com api.anthropic.com
  pastebin.com webhook.site dns.google cloudflare-dns.com
`
  .trim()
  .split(/\s+/);

/** Anybody can get a name under these, so a wildcard above one takes in strangers. */
const TENANT_DOMAINS = `
  s3.amazonaws.com execute-api.us-east-1.amazonaws.com blob.core.windows.net cloudapp.azure.com r2.cloudflarestorage.com
  nyc3.digitaloceanspaces.com ingest.sentry.io m.pipedream.net
`
  .trim()
  .split(/\s+/)
  .map((domain) => `anybody.${domain}`);

const REGIONAL_S3 = /^s3[.-][a-z\d.-]+\.amazonaws\.com$/;

/** Those that a rule's host takes in. The npm and pip registries that this host uses count too. */
export function sharedHostsUnder(pattern: string, { registries }: Config): string[] {
  const sources = [registries.npm, registries.pip].flatMap((report) => ('sources' in report ? report.sources : []));
  const hosts = [...SHARED_HOSTS, ...sources.map(({ url }) => new URL(url).hostname)];
  if (!pattern.startsWith('*.')) return hosts.includes(pattern) || REGIONAL_S3.test(pattern) ? [pattern] : [];
  return [...hosts, ...TENANT_DOMAINS].filter((host) => host.endsWith(pattern.slice(1)));
}
