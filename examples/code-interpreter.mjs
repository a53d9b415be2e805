import { writeFileSync } from 'node:fs';
import { Sandbox } from '@e2b/code-interpreter';

const sandbox = await Sandbox.create();
await sandbox.files.write('sales.csv', 'region,amount\nNorth,120\nSouth,80\nNorth,45\nWest,150\n');

await sandbox.runCode("import pandas as pd; sales = pd.read_csv('sales.csv')");
const { results } = await sandbox.runCode("sales.groupby('region').amount.sum().plot.bar(title='Sales', rot=0);");

const [{ png, chart }] = results;
writeFileSync('sales.png', png, 'base64');
for (const { label, value } of chart.elements) console.log(label, value);
await sandbox.kill();
