import { z } from 'zod';
import type { Route } from './route.ts';

const errorBody = z.object({ code: z.int(), error_code: z.string(), message: z.string() });
const FRAMES = { 'application/octet-stream': {} };

function jsonSchema(schema: z.ZodType, io: 'input' | 'output'): z.core.JSONSchema.JSONSchema {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io, unrepresentable: 'any' });
  return rest;
}

const json = (schema: z.ZodType, io: 'input' | 'output'): object => ({
  'application/json': { schema: jsonSchema(schema, io) },
});

function operation({ path, summary, body, query, reply, status = 200, frames, open }: Route): object {
  const { properties = {}, required = [] } = query ? jsonSchema(query, 'input') : {};
  const parameters = Object.entries(properties).map(([name, schema]) => ({
    name,
    in: 'query',
    required: required.includes(name),
    schema,
  }));
  if (path.includes('{id}')) parameters.unshift({ name: 'id', in: 'path', required: true, schema: { type: 'string' } });
  const sent = frames === 'request' ? FRAMES : body && json(body, 'input');
  const received =
    frames === 'reply' ? { ...(reply && json(reply, 'output')), ...FRAMES } : reply && json(reply, 'output');
  return {
    summary,
    security: open ? [] : undefined,
    parameters,
    requestBody: sent && { required: true, content: sent },
    responses: {
      [received ? status : 204]: { description: 'Done', content: received },
      default: { description: 'Refused or failed', content: json(errorBody, 'output') },
    },
  };
}

export function openApiDocument(prefix: string, routes: Route[], version: string): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const route of routes)
    paths[prefix + route.path] = { ...paths[prefix + route.path], [route.method]: operation(route) };
  return {
    openapi: '3.1.0',
    info: { title: 'Stockade admin API', version },
    security: [{ apiKey: [] }],
    components: { securitySchemes: { apiKey: { type: 'apiKey', in: 'header', name: 'X-API-Key' } } },
    paths,
  };
}
