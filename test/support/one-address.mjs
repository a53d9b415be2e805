// Stands in for DNS in a Node program: every name leads to the address in ONE_ADDRESS.
import dns from 'node:dns';

const { lookup } = dns;
dns.lookup = (name, ...rest) => lookup(/[a-z]/.test(name) ? process.env.ONE_ADDRESS : name, ...rest);
