import { Sandbox } from 'e2b';

const sandbox = await Sandbox.create();
await sandbox.files.write('hello.py', 'print(6 * 7)');
console.log((await sandbox.commands.run('python hello.py')).stdout);
await sandbox.kill();
