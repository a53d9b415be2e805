/**
 * What the agent needs under gVisor beyond a container's, with their numbers: to capture traffic, to look into other
 * users' processes, and to keep all these from its commands. They count in the sentry's kernel only.
 */
export const GVISOR_AGENT_CAPABILITIES = { NET_ADMIN: 12, NET_RAW: 13, SYS_PTRACE: 19, SYS_RESOURCE: 24, SETPCAP: 8 };
