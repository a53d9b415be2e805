import { StockadeError } from '../core/errors.ts';
import { ADMIN, type ApiClient } from './api-client.ts';

export interface Link {
  url: string;
  expiresAt: string;
}

export interface LinkTarget {
  sandbox: string;
  port: number;
  /** With its query, if any. Default: "/". */
  path?: string;
}

function targetOf(address: string): LinkTarget {
  const written = /^https?:\/\//i.test(address) ? address : `https://${address}`;
  const url = URL.canParse(written) ? new URL(written) : undefined;
  const [, port, sandbox] = /^(\d+)-([a-z0-9]+)\./.exec(url?.hostname ?? '') ?? [];
  if (url && sandbox) return { sandbox, port: Number(port), path: url.pathname + url.search + url.hash };
  throw new StockadeError(
    'invalid_argument',
    "This is not a preview's address, whose host starts with <port>-<sandbox>",
    {
      hint: 'Give one from getHost() or stream.getUrl(), or a sandbox and a port.',
    },
  );
}

export const previewsOn = (api: ApiClient) => ({
  /** A link that lets one browser in, once. It takes what `getHost()` or a desktop's `stream.getUrl()` gives. */
  async link(to: string | LinkTarget): Promise<Link> {
    const { sandbox, ...json } = typeof to === 'string' ? targetOf(to) : to;
    return api.call('POST', `${ADMIN}/sandboxes/${encodeURIComponent(sandbox)}/preview-links`, { json });
  },
});
