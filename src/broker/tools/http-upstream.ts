import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { HttpTool } from '../../config/http-tool.ts';
import type { HttpServerSettings } from '../../config/tools-section.ts';
import { readReply } from '../../core/post.ts';
import { requestOf } from './http-request.ts';
import { MAX_RESULT_BYTES, offerOf, type ToolResult, textBlock } from './tool.ts';
import type { ToolLine } from './tool-line.ts';
import type { Upstream } from './upstream.ts';

function resultOf({ statusCode = 0, headers }: IncomingMessage, body: Buffer): ToolResult {
  const isError = statusCode >= 400;
  const [mimeType] = /^image\/(png|jpeg|gif|webp)/.exec(headers['content-type']?.toLowerCase() ?? '') ?? [];
  if (mimeType && !isError) return { content: [{ type: 'image', mimeType, data: body.toString('base64') }] };
  const text = isUtf8(body) && !body.includes(0) ? body.toString() : `(${body.length} bytes that are not UTF-8 text)`;
  return { content: [textBlock(isError || text === '' ? `HTTP ${statusCode}\n${text}`.trim() : text)], isError };
}

/** It keeps nothing between calls, cookies included, so all sandboxes can share it. */
export function httpUpstream({ name: server, http }: HttpServerSettings, line: ToolLine): Upstream {
  const offers = Object.entries(http).map(([name, tool]) => offerOf(server, name, tool));
  return {
    list: async () => offers,
    prepare({ name }, given) {
      const request = requestOf(http[name] as HttpTool, given);
      return (signal) =>
        line.send({ ...request, signal }, async (reply) =>
          resultOf(reply, line.scrubbedBytes(await readReply(reply, MAX_RESULT_BYTES))),
        );
    },
    async close() {},
  };
}
