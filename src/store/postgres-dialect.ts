import {
  type BinaryOperationNode,
  type ColumnDefinitionNode,
  type CompiledQuery,
  DataTypeNode,
  type Driver,
  Kysely,
  OperatorNode,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  PrimitiveValueListNode,
  type QueryResult,
  RawNode,
} from 'kysely';
import type pg from 'pg';
import { toPostgresText } from './postgres-text.ts';
import type { Tables } from './tables.ts';

/** Columns behave as SQLite's do: text sorts by its bytes, and no number is too large or too fine for an integer. */
const COLUMN_TYPES: Record<string, string> = {
  text: 'text collate "C"',
  integer: 'numeric',
  bigint: 'numeric',
  blob: 'bytea',
};

class Compiler extends PostgresQueryCompiler {
  protected override visitColumnDefinition(node: ColumnDefinitionNode): void {
    const type = DataTypeNode.is(node.dataType) && COLUMN_TYPES[node.dataType.dataType];
    super.visitColumnDefinition(type ? { ...node, dataType: RawNode.createWithSql(type) } : node);
  }

  /** SQLite takes `in ()`. */
  protected override visitBinaryOperation(node: BinaryOperationNode): void {
    const { operator, rightOperand: list } = node;
    if (OperatorNode.is(operator) && PrimitiveValueListNode.is(list) && list.values.length === 0)
      this.append(String(operator.operator === 'not in'));
    else super.visitBinaryOperation(node);
  }
}

export const kyselyOver = (driver: Driver): Kysely<Tables> =>
  new Kysely({
    dialect: {
      createDriver: () => driver,
      createAdapter: () => new PostgresAdapter(),
      createQueryCompiler: () => new Compiler(),
      createIntrospector: (db) => new PostgresIntrospector(db),
    },
  });

export interface Statement {
  text: string;
  values: unknown[];
}

export const statementOf = ({ sql, parameters }: CompiledQuery): Statement => ({
  text: sql,
  values: parameters.map((value) => (typeof value === 'string' ? toPostgresText(value) : value)),
});

export const resultOf = <Row>({ command, rowCount, rows }: pg.QueryResult): QueryResult<Row> => ({
  rows,
  numAffectedRows: ['INSERT', 'UPDATE', 'DELETE'].includes(command) ? BigInt(rowCount ?? 0) : undefined,
});
