import { createServer } from 'node:http';
import { SERVICE_PORTS } from '../../core/service-ports.ts';

/** Templates written for E2B wait for this inside the sandbox. Nothing else is served there. */
export function serveHealth(): Promise<void> {
  const server = createServer(({ url }, response) => {
    const [status, text] =
      url?.split('?')[0] === '/health' ? [200, '"OK"'] : [404, '"Cells are run from outside the sandbox"'];
    response.writeHead(status, { 'Content-Type': 'application/json', Connection: 'close' }).end(text);
  });
  server.maxConnections = 32;
  return new Promise((resolve) =>
    server.on('error', () => resolve()).listen(SERVICE_PORTS.interpreter, '127.0.0.1', resolve),
  );
}
