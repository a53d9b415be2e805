import { z } from 'zod';
import type { Caller } from '../../access/caller.ts';
import type { RestContext } from '../rest-context.ts';
import type { Services } from '../services.ts';

interface Input<Body, Query> {
  services: Services;
  caller: Caller;
  /** The `{id}` of the path, if it has one. */
  id: string;
  body: Body;
  query: Query;
  c: RestContext;
}

/** One description serves to validate a request, to type its reply and to write the OpenAPI document. */
export interface Route<Body = unknown, Query = unknown, Reply = unknown> {
  method: 'get' | 'post' | 'put' | 'patch' | 'delete';
  path: string;
  summary: string;
  /** It needs no key, and its handler gets no caller. No other route may have its path. */
  open?: boolean;
  body?: z.ZodType<Body>;
  maxBodyBytes?: number;
  query?: z.ZodType<Query> & z.ZodObject;
  status?: 200 | 201;
  /** Without one, the handler writes the reply itself, or it is 204. */
  reply?: z.ZodType<Reply>;
  /** Which side is a stream of frames. */
  frames?: 'request' | 'reply';
  handle(input: Input<Body, Query>): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export function route<Body, Query, Reply = void>(description: Route<Body, Query, Reply>): Route {
  return description;
}

export const time = z.iso.datetime();
