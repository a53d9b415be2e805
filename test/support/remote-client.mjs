// A user's program on another machine. Its argument is the address that stands in for DNS.
import dns from 'node:dns';
import { Sandbox } from 'e2b';

const { lookup } = dns;
dns.lookup = (_name, ...rest) => lookup(process.argv[2], ...rest);

const sandbox = await Sandbox.create();
const seen = { command: (await sandbox.commands.run('echo $((6 * 7))')).stdout };
await sandbox.files.write('big', 'x'.repeat(3_000_000));
seen.file = (await sandbox.files.read('big')).length;
const signed = await sandbox.downloadUrl('big');
seen.signedUrl = [new URL(signed).origin, (await fetch(signed)).status];
await sandbox.kill();
console.log(JSON.stringify(seen));
process.exit();
