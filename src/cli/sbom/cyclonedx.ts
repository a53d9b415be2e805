import { randomUUID } from 'node:crypto';
import { VERSION } from '../../core/version.ts';

export interface Component {
  type: 'application' | 'container' | 'library' | 'operating-system';
  name: string;
  version?: string;
  purl?: string;
  licenses?: [{ expression: string }];
}

/** A package URL. `name` may have a namespace before a slash. */
export function purl(type: string, name: string, version: string, qualifiers: Record<string, string | undefined> = {}) {
  const encode = (text: string): string => encodeURIComponent(text).replaceAll('%3A', ':');
  const query = Object.entries(qualifiers).flatMap(([key, value]) => (value ? `${key}=${encode(value)}` : []));
  const path = `pkg:${type}/${name.split('/').map(encode).join('/')}@${encode(version)}`;
  return query.length > 0 ? `${path}?${query.sort().join('&')}` : path;
}

/** A CycloneDX 1.6 document. */
export function billOfMaterials(subject: Component, parts: Component[]) {
  const withRef = (component: Component) => ({ 'bom-ref': component.purl ?? component.name, ...component });
  const [component, components] = [withRef(subject), parts.map(withRef)];
  return {
    bomFormat: 'CycloneDX',
    specVersion: '1.6',
    serialNumber: `urn:uuid:${randomUUID()}`,
    version: 1,
    metadata: {
      timestamp: new Date().toISOString(),
      tools: { components: [{ type: 'application', name: 'stockade', version: VERSION }] },
      component,
    },
    components,
    dependencies: [{ ref: component['bom-ref'], dependsOn: components.map((part) => part['bom-ref']) }],
  };
}
