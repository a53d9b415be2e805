/** What root has in a sandbox, with their numbers: enough to own files, change user and install packages. */
export const ROOT_CAPABILITIES = {
  ...{ CHOWN: 0, DAC_OVERRIDE: 1, FOWNER: 3, FSETID: 4, KILL: 5, SETGID: 6, SETUID: 7, SETFCAP: 31 },
  // It does nothing in the host's network namespaces, but a server that an image has marked with it cannot start without.
  NET_BIND_SERVICE: 10,
};
