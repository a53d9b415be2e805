/** The server's default port. The same port of the tests' own loopback leads to it. */
export const API_PORT = 7373;

const SETTINGS = [
  ...['StrictHostKeyChecking=no', 'UserKnownHostsFile=/dev/null', 'PubkeyAuthentication=no', 'BatchMode=yes'],
  // The default exchange takes many seconds under emulation.
  ...['KexAlgorithms=curve25519-sha256', 'LogLevel=FATAL'],
  // A quiet serial port can sit on a reply until more traffic comes.
  ...['ServerAliveInterval=1', 'ServerAliveCountMax=600'],
];

/** One connection for each user carries all their commands. Its control socket is in `dir`. */
export function sshOptions(dir: string, user: string): string[] {
  const settings = SETTINGS.flatMap((setting) => ['-o', setting]);
  return ['-F', 'none', '-S', `${dir}/${user}.sock`, ...settings, `${user}@127.0.0.1`];
}
