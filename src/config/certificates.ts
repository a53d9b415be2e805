import { X509Certificate } from 'node:crypto';
import { z } from 'zod';

/** Each is written in the one way, so that equal certificates are equal text. Keys and comments are left behind. */
export function certificatesIn(text: string): string[] {
  return [...text.matchAll(/-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----/g)].map(([, body = '']) => {
    const lines = body.replace(/\s+/g, '').replace(/.{1,64}/g, '$&\n');
    return `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`;
  });
}

function isCertificate(pem: string): boolean {
  try {
    return Boolean(new X509Certificate(pem));
  } catch {
    return false;
  }
}

/** The certificates in a file's text, and nothing else of it: a private key often lies in the same file. */
export const certificates = z.string().transform((text, context) => {
  const found = certificatesIn(text);
  const isWhole = found.length === text.split('-----BEGIN CERTIFICATE').length - 1 && found.every(isCertificate);
  const message = isWhole
    ? 'expected certificates in PEM; to convert one from DER: openssl x509 -inform der -in FILE'
    : 'a certificate in this file is damaged';
  if (!isWhole || found.length === 0) context.addIssue({ code: 'custom', message });
  return found;
});
