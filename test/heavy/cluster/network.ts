import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';

/** This process, as the nodes and their pods reach it. */
export const CONTROL_PLANE = '10.77.0.1';
/** What is sent here arrives on this process's loopback, where the database, S3 and the mocks listen. */
export const LOOPBACK_ALIAS = '10.77.0.2';
export const SERVICES = { range: '10.96.0.0/24', kubernetes: '10.96.0.1', api: '10.96.0.73' };
export const PODS = '10.244.0.0/16';
export const NODES = [1, 2];

export const addressOf = (node) => `10.77.0.1${node}`;
export const podsOf = (node) => `10.244.${node}.0/24`;

const ip = (...commands) => execFileSync('ip', ['-batch', '-'], { input: commands.join('\n') });
const routeTo = (node) => `route add ${podsOf(node)} via ${addressOf(node)}`;

const ALIAS_RULES = `table ip alias {
  chain in { type nat hook prerouting priority -100; ip daddr ${LOOPBACK_ALIAS} dnat to 127.0.0.1; }
  chain out { type nat hook output priority -100; ip daddr ${LOOPBACK_ALIAS} dnat to 127.0.0.1; }
  chain local { type nat hook input priority 100; ip daddr 127.0.0.1 ip saddr != 127.0.0.0/8 snat to 127.0.0.1; }
}`;

/** A bridge in this process's own network namespace. Nothing on it has a default route. Gives what removes it. */
export function makeNetwork() {
  if (Object.keys(networkInterfaces()).join() !== 'lo') throw new Error('There is a network. Use scripts/isolated.');
  const addresses = [CONTROL_PLANE, LOOPBACK_ALIAS].map((address) => `address add ${address}/24 dev lan`);
  ip('link add lan address 02:00:00:00:77:01 type bridge', ...addresses, 'link set lan up');
  ip(...NODES.map(routeTo), `route add ${SERVICES.range} via ${addressOf(1)}`);
  writeFileSync('/proc/sys/net/ipv4/conf/lan/route_localnet', '1');
  execFileSync('nft', ['-f', '-'], { input: ALIAS_RULES });
  return () => {
    execFileSync('nft', ['delete table ip alias']);
    ip('link delete lan');
  };
}

export function plugIn(node, pid) {
  ip(`link add node${node} type veth peer name eth0 netns ${pid}`, `link set node${node} master lan up`);
}

/** For `ip -batch` in the node. */
export function networkOf(node) {
  const routes = [...NODES.filter((other) => other !== node).map(routeTo), `route add ${SERVICES.range} dev eth0`];
  return [`address add ${addressOf(node)}/24 dev eth0`, 'link set eth0 up', ...routes, ''].join('\n');
}
