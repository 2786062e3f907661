"""Reads and writes many rows at once, using the fastest form of statement for each database."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Executable,
    Table,
    Text,
    bindparam,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal

MAX_ROWS_PER_STATEMENT = 20_000
# Above this row count, COPY is faster than INSERT despite its extra round trips.
MIN_COPY_ROWS = 1_000


def iter_chunks[Item](items: Sequence[Item], size: int = MAX_ROWS_PER_STATEMENT) -> Iterator[Sequence[Item]]:
    """Return an iterator over consecutive slices of `items`, each with at most `size` items."""
    return (items[start : start + size] for start in range(0, len(items), size))


def match_any(
    column: ColumnElement[Any], *, owner_column: ColumnElement[int] | None = None
) -> ColumnElement[bool]:
    """Return the condition `column IN values`. `bind_values` builds its parameters.

    All values are passed as one JSON parameter, so the statement can be built once for any number of them.

    `owner_column` holds the id of the rows' matcher or fusion. A subquery hides that id from
    PostgreSQL's planner. For an id that is newer than its statistics, the planner would expect no rows, and
    choose a plan that compares each row with every value.
    """
    owner_id = select(bindparam("owner", type_=BigInteger)).scalar_subquery()
    return _InJsonArray(column) if owner_column is None else (owner_column == owner_id) & _InJsonArray(column)


def bind_values(
    values: Sequence[Any], *, owner_id: int | None = None, **other_parameters: Any
) -> dict[str, Any]:
    """Return the parameters for `match_any`. `owner_id` is the matcher's or fusion's id."""
    parameters = {"values": msgspec.json.encode(values).decode(), **other_parameters}
    if owner_id is not None:
        parameters["owner"] = owner_id
    return parameters


class _InJsonArray(ColumnElement[bool]):
    """The condition that `column` equals an element of the JSON array in the parameter `values`."""

    _traverse_internals = [  # noqa: RUF012 (SQLAlchemy's cache key)
        ("column", InternalTraversal.dp_clauseelement),
        ("values", InternalTraversal.dp_clauseelement),
    ]

    def __init__(self, column: ColumnElement[Any]) -> None:
        self.column = column
        self.values = bindparam("values", type_=Text)


@compiles(_InJsonArray)
def _compile_in_json_array(condition: _InJsonArray, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(condition.column, **options)
    values = compiler.process(condition.values, **options)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    element_type = "bigint" if condition.column.type.python_type is int else "text"
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({values}::json)::{element_type}))"


def insert_rows(
    connection: Connection, table: Table, columns: Sequence[Sequence[Any]], *, replace: bool = False
) -> None:
    """Insert rows that are given as `columns`, in the order of the table's columns without a serial id.

    With `replace`, a row overwrites an existing row that has the same primary key.
    """
    is_postgres = connection.dialect.name == "postgresql"
    if is_postgres and not replace and columns and len(columns[0]) > MIN_COPY_ROWS:
        _copy_rows(connection, table, columns)
        return
    statement = _build_insert_sql(connection.dialect, table, replace)
    for column_chunks in zip(*map(iter_chunks, columns), strict=True):
        # PostgreSQL takes an array for each column, and SQLite a tuple for each row.
        parameters = (
            tuple(map(list, column_chunks)) if is_postgres else list(zip(*column_chunks, strict=True))
        )
        connection.exec_driver_sql(statement, parameters)


def insert_returning_ids(connection: Connection, table: Table, columns: Sequence[Sequence[Any]]) -> list[int]:
    """Insert a few rows, and return their serial ids. Both databases assign ids in the order of the rows."""
    if connection.dialect.name == "postgresql":
        statement = f"{_build_insert_sql(connection.dialect, table, False)} RETURNING id"
        return sorted(connection.exec_driver_sql(statement, tuple(map(list, columns))).scalars())
    insert_rows(connection, table, columns)
    last_id = connection.exec_driver_sql("SELECT last_insert_rowid()").scalar_one()
    return list(range(last_id + 1 - len(columns[0]), last_id + 1))


def _copy_rows(connection: Connection, table: Table, columns: Sequence[Sequence[Any]]) -> None:
    """Insert rows with PostgreSQL's COPY, which stores them while more are being sent.

    SQLAlchemy has no API for COPY, so this uses the driver's cursor and wraps its errors.
    """
    names, type_names = zip(*_list_insert_columns(connection.dialect, table), strict=True)
    statement = f"COPY {table.name} ({', '.join(names)}) FROM STDIN BINARY"
    driver_error_type = connection.dialect.loaded_dbapi.Error
    try:
        with contextlib.closing(connection.connection.cursor()) as cursor, cursor.copy(statement) as copy:
            copy.set_types(type_names)
            for row in zip(*columns, strict=True):
                copy.write_row(row)
    except driver_error_type as error:
        raise DBAPIError.instance(statement, None, error, driver_error_type) from error


def _list_insert_columns(dialect: Dialect, table: Table) -> list[tuple[str, str]]:
    """Return the name and SQL type of each column, except for a serial id."""
    columns = (column for column in table.c if column is not table.autoincrement_column)
    return [(column.name, column.type.compile(dialect).split()[0].lower()) for column in columns]


@functools.lru_cache(maxsize=32)
def _build_insert_sql(dialect: Dialect, table: Table, replace: bool) -> str:
    names, type_names = zip(*_list_insert_columns(dialect, table), strict=True)
    insert_clause = f"INSERT INTO {table.name} ({', '.join(names)})"
    if dialect.name == "postgresql":
        arrays = ", ".join(f"%b::{type_name}[]" for type_name in type_names)
        statement = f"{insert_clause} SELECT * FROM unnest({arrays})"
    else:
        statement = f"{insert_clause} VALUES ({', '.join('?' * len(names))})"
    key_columns = ", ".join(column.name for column in table.primary_key)
    assignments = ", ".join(
        f"{column.name} = excluded.{column.name}" for column in table.c if not column.primary_key
    )
    return f"{statement} ON CONFLICT ({key_columns}) DO UPDATE SET {assignments}" if replace else statement


def fetch_rows(
    connection: Connection, query: Executable, parameters: dict[str, Any]
) -> list[tuple[Any, ...]]:
    """Return all rows of `query` as the driver's plain tuples.

    For a million rows, wrapping them in SQLAlchemy's `Row` takes longer than reading them.
    """
    with connection.execute(query, parameters) as result:
        return list(result.cursor.fetchall())


def fetch_chunks(
    connection: Connection, query: Executable, parameters: dict[str, Any]
) -> Iterator[Sequence[tuple[Any, ...]]]:
    """Yield the rows of `query` in chunks of plain tuples.

    Each chunk can reuse the memory of an earlier one. Allocating new memory takes as long as reading.
    """
    with connection.execute(query, parameters) as result:
        while rows := result.cursor.fetchmany(MAX_ROWS_PER_STATEMENT):
            yield rows
