import type { DeploymentStatus, DeploymentVersion, DeployRequest } from './deployment-shapes.ts';

/** Files that are put on a template, and built there. */
export interface DirectorySource {
  /** A tar, plain or gzipped, that was stored under this id. */
  upload: string;
  /** Default: the last version's, or base. */
  template?: string;
  /** A shell command. Default: the last version's. Empty: none. */
  build?: string;
}

export interface DeployOrder extends DeployRequest {
  /** In place of `sandbox` or `template`. */
  directory?: DirectorySource;
}

export interface Deployment extends DeploymentStatus {
  /** Null if the server has no preview domain. */
  url: string | null;
  /** What `Stockade-Deployment` names it by, in a request to the API's own host. */
  label: string;
  /** Who gets in now. */
  access: 'public' | 'token' | 'none';
}

export interface DeploymentDetails extends Deployment {
  /** Newest first. */
  versions: DeploymentVersion[];
}
