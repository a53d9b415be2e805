/** Text as a Dockerfile has it, with quotes, escapes and variables. Only the server knows the base's variables. */
export type Word = string;

export type Escape = '\\' | '`';

/** A string is given to the stage's shell, as its last argument. A list is run as it is. Neither is expanded. */
export type CommandLine = string | string[];

export interface Login {
  username: string;
  password: string;
}

export type Source =
  | { type: 'template'; reference: string }
  | { type: 'image'; reference: string; login?: Login }
  /** As FROM names it: the project's template if there is one of that name and tag, and otherwise an image. */
  | { type: 'named'; reference: string; login?: Login }
  /** An upload that holds the output of `docker save`. */
  | { type: 'archive'; upload: string }
  /** Always an earlier one. */
  | { type: 'stage'; index: number }
  | { type: 'scratch' };

/** What the log and a failure show. */
export interface Place {
  /** The instruction, on one line. */
  label: string;
  line?: number;
}

export type CopySource =
  /** A tar, named by the hash of its names, modes and contents. `paths` are patterns in it, and are not expanded. */
  | { type: 'upload'; upload: string; paths: string[] }
  /** `paths` are patterns, from the source's root. */
  | { type: 'source'; source: Source; paths: Word[] }
  /** A file of mode 644, which is called `name` if the destination is a directory. */
  | { type: 'text'; name: string; text: string; expands: boolean }
  /** A file of mode 600. `checksum` is `sha256:` and hex digits. */
  | { type: 'url'; url: Word; checksum?: Word };

export interface Copy {
  from: CopySource;
  /** It starts at the working directory, and is a directory if it ends in a slash. */
  destination: Word;
  /** `user[:group]`, by name or number. Unset: root for a context, and as they are for another source's files. */
  owner?: Word;
  /** Octal, or symbolic as for chmod. */
  mode?: Word;
  /** Each match keeps its path below the destination. */
  parents?: boolean;
  /** Patterns of what is left out of each source. */
  exclude?: Word[];
  /** ADD: a source that is a tar, compressed or not, is unpacked into the destination. */
  unpack?: boolean;
}

/** Each is there for one command, and is no part of the layer that the command leaves. */
export type Mount =
  /** A directory that starts empty, and that the commands of one build share by its id. */
  | { type: 'cache'; target: Word; id: Word }
  | { type: 'tmpfs'; target: Word }
  /** The files that this copy would add. */
  | { type: 'bind'; copy: Copy };

export type Instruction =
  /** `user` is for this command alone. With `network: 'none'` it reaches nothing, whatever the policy allows. */
  | { type: 'run'; command: CommandLine; user?: string; network?: 'none'; mounts?: Mount[] }
  /** All are expanded before any is set. */
  | { type: 'env'; variables: { name: Word; value: Word }[] }
  /** Like `env` for the rest of the stage and for stages made from it, but not kept in the template. */
  | { type: 'arg'; name: string; value: Word }
  | { type: 'user'; user: Word }
  | { type: 'workdir'; path: Word }
  | { type: 'shell'; shell: string[] }
  /** `keepsCmd` is false if the stage has set no CMD yet: then the base's is dropped. */
  | { type: 'entrypoint'; command: CommandLine; keepsCmd: boolean }
  | { type: 'cmd'; command: CommandLine }
  | ({ type: 'copy' } & Copy);

/** With `force`, the step is run even if it is cached. */
export type Step = Instruction & Place & { force?: boolean };

export interface Stage extends Place {
  name?: string;
  source: Source;
  steps: Step[];
}

export interface Plan {
  /** The Dockerfile's name, for messages. */
  file?: string;
  /** Unset: a backslash. */
  escape?: Escape;
  /** The last is the result, and needs all the others. */
  stages: Stage[];
}

export const MAX_STAGES = 100;
export const MAX_STEPS = 1000;
