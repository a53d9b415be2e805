import { output } from './fixtures.ts';

/** Runs Python in a sandbox, with the modules for sockets imported, and gives what it printed. */
export function python(sandbox, script, options) {
  const envs = { SCRIPT: `import errno, socket, ssl, sys, time\nsocket.setdefaulttimeout(30)\n${script}` };
  return output(sandbox, 'python -c "$SCRIPT"', { envs, ...options }).catch((error) => {
    throw new Error(error.result?.stderr ?? error.message);
  });
}

/** Sends bytes from a sandbox, ends its half, and gives all that came back, or `reset`. */
export function talk(sandbox, host, port, text) {
  return python(
    sandbox,
    `s = socket.create_connection(("${host}", ${port}))
try:
  s.sendall(bytes.fromhex("${Buffer.from(text, 'latin1').toString('hex')}")); s.shutdown(socket.SHUT_WR)
  sys.stdout.buffer.write(s.makefile("rb").read())
except OSError as error:
  if error.errno not in (errno.ECONNRESET, errno.ENOTCONN, errno.EPIPE): raise
  print("reset", end="")`,
  );
}
