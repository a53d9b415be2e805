/** Whoever reaches one of these controls the sandbox, so no policy makes them public. */
export const SERVICE_PORTS = {
  vnc: 5900,
  liveView: 6080,
  cdp: 9222,
  /** Where Chromium itself listens, behind the agent. */
  chromium: 9220,
  interpreter: 49_999,
} as const;

/** The server's own, on the host. */
export const DEFAULT_API_PORT = 7373;
/** Where a cluster's workers join. */
export const DEFAULT_WORKER_PORT = 7374;
