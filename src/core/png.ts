const SIGNATURE = Buffer.from('\x89PNG\r\n\x1a\n', 'latin1');

export const beginsAsPng = (bytes: Buffer): boolean => bytes.subarray(0, SIGNATURE.length).equals(SIGNATURE);
