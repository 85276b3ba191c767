//! PostgreSQL. Values travel as text, so the server reads each as its column's type and checks its length.
//!
//! Nothing here outlives a transaction, neither a setting nor a prepared statement. A pooler such as PgBouncer gives
//! the next transaction another connection, where a statement's name could mean someone else's statement.

mod catalog;

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes, BytesMut};
use fanwise_postgres::Connector;
use futures_util::{SinkExt, TryStreamExt};
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use tokio_util::task::AbortOnDropHandle;

use super::cell::{Cell, Kind};
use super::connection::{Connection, Fault, Violation};
use super::dialect::{self, Dialect, MARK, Retype};
use super::name::TableName;
use super::select::Take;
use super::table::Table;
use crate::Error;
use crate::address::Address;

const COPY_CHUNK_BYTES: usize = 64 << 10;

pub(super) static DIALECT: Dialect = Dialect {
    quotes: ('"', '"'),
    parameter_prefix: Some("$"),
    parameters_max: 32_767,
    cast_to_text: "text",
    short_text: "text",
    type_name: |kind| match kind {
        Some(Kind::Bit) => "boolean",
        Some(Kind::Integer) => "bigint",
        Some(Kind::Float) => "double precision",
        Some(Kind::Decimal) => "numeric",
        Some(Kind::DateTime) => "timestamptz",
        Some(Kind::Json) => "jsonb",
        _ => "text",
    },
    key_text: |_| "text".into(),
    list_tables: "SELECT c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
        WHERE c.relkind IN ('r', 'p', 'v', 'f') \
        AND CASE WHEN $1::text = '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = $1::text END",
    create: |name, columns, marked| match marked {
        true => format!("CREATE TABLE {name} ({columns}); COMMENT ON TABLE {name} IS '{MARK}'"),
        false => format!("CREATE TABLE {name} ({columns})"),
    },
    retype: Some(Retype {
        // By way of text, since a float's cast to numeric keeps only 15 digits.
        clause: |column, to| format!("ALTER COLUMN {column} TYPE {to} USING {column}::text::{to}"),
        changes_as_decimal: |_| "FALSE".into(),
    }),
    // As `COPY` does, it takes a row's own value for an identity column.
    insert: |table, columns, rows, _| {
        format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE VALUES {rows}")
    },
    derived_table: dialect::derived_table,
    update: dialect::update,
    read_latest: "",
};

/// The timeout frees the progress row from a connection whose client has vanished. Compiling any of our queries
/// (`jit`) would take longer than running it.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL TIME ZONE 'UTC'; \
    SET LOCAL jit = off; \
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

struct Postgres {
    client: Client,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

pub(super) async fn connect(address: &Address) -> Result<Box<dyn Connection>, Error> {
    let connector = Connector::new(&address.url, |config| {
        config.keepalives_idle(Duration::from_secs(30));
    });
    let connector = connector.map_err(Error::unavailable)?;
    let (client, socket) = connector.connect().await.map_err(fault)?;
    Ok(Box::new(Postgres {
        client,
        _socket: AbortOnDropHandle::new(tokio::spawn(socket)),
    }))
}

impl Postgres {
    async fn copy(
        &self,
        target: &str,
        columns: &[usize],
        rows: &[&[Cell<'_>]],
    ) -> Result<u64, tokio_postgres::Error> {
        // The driver prepares this statement, and closes it again before the transaction ends.
        let statement = format!("COPY {target} FROM STDIN");
        let mut sink = pin!(self.client.copy_in::<_, Bytes>(&statement).await?);
        let mut chunk = BytesMut::with_capacity(2 * COPY_CHUNK_BYTES);
        for row in rows {
            for (place, at) in columns.iter().enumerate() {
                write_copied(&row[*at], &mut chunk);
                chunk.put_u8(if place + 1 < columns.len() {
                    b'\t'
                } else {
                    b'\n'
                });
            }
            if chunk.len() >= COPY_CHUNK_BYTES {
                sink.send(chunk.split().freeze()).await?;
                chunk.reserve(2 * COPY_CHUNK_BYTES);
            }
        }
        sink.send(chunk.freeze()).await?;
        sink.finish().await
    }
}

/// The server works out each parameter's type from where it stands.
fn untyped<'a>(cells: &[&'a Cell]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let untyped = |cell: &&'a Cell| (*cell as &(dyn ToSql + Sync), Type::UNKNOWN);
    cells.iter().map(untyped).collect()
}

#[async_trait]
impl Connection for Postgres {
    async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        match self.client.batch_execute(sql).await {
            // The type of a column cannot change while a view or rule uses it.
            Err(error)
                if sql.starts_with("ALTER")
                    && error.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) =>
            {
                Err(Error::Unfit(error.to_string()).into())
            }
            outcome => outcome.map_err(fault),
        }
    }

    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault> {
        let parameters = untyped(parameters);
        let executed = self.client.execute_typed(sql, &parameters).await;
        executed.map_err(fault)
    }

    async fn query(
        &mut self,
        sql: &str,
        parameters: &[&Cell<'_>],
    ) -> Result<Vec<Vec<String>>, Fault> {
        let rows = self.client.query_typed(sql, &untyped(parameters)).await;
        let texts = |row: &tokio_postgres::Row| {
            (0..row.len())
                .map(|at| row.try_get(at).map_err(fault))
                .collect()
        };
        rows.map_err(fault)?.iter().map(texts).collect()
    }

    async fn select(&mut self, sql: &str, take: Take<'_>) -> Result<(), Fault> {
        self.run(
            "BEGIN READ ONLY; SET LOCAL TIME ZONE 'UTC'; SET LOCAL statement_timeout = '10min'",
        )
        .await?;
        let sql = format!("SELECT row_to_json(fanwise.*)::text FROM (\n{sql}\n) AS fanwise");
        let rows = self.client.query_typed_raw(&sql, untyped(&[])).await;
        let mut rows = pin!(rows.map_err(fault)?);
        while let Some(row) = rows.try_next().await.map_err(fault)? {
            take(row.try_get(0).map_err(fault)?)?;
        }
        self.roll_back().await
    }

    async fn begin(&mut self) -> Result<(), Fault> {
        self.run(BEGIN).await
    }

    /// Deferred constraints are checked here, where it is still known which rows broke them.
    async fn release_savepoint(&mut self) -> Result<(), Fault> {
        self.run("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE fanwise")
            .await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<bool, Fault> {
        let undone = self.run("ROLLBACK TO fanwise; RELEASE fanwise").await;
        undone.map(|()| true)
    }

    async fn load(
        &mut self,
        target: &str,
        columns: &[usize],
        rows: &[&[Cell<'_>]],
    ) -> Result<Option<u64>, Fault> {
        let copied = self.copy(target, columns, rows).await;
        copied.map(Some).map_err(fault)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Fault> {
        self.run("BEGIN; SET LOCAL jit = off").await?;
        let described = catalog::describe(self, name).await;
        self.roll_back().await.and(described)
    }
}

/// Writes a cell in the text format of `COPY`.
fn write_copied(cell: &Cell, out: &mut BytesMut) {
    // Without an early exit, the compiler checks many bytes at once.
    let is_special = |text: &str| {
        text.bytes()
            .fold(false, |found, it| found | (it < b' ') | (it == b'\\'))
    };
    match cell {
        Cell::Absent(_) | Cell::Null(_) => out.put_slice(b"\\N"),
        Cell::Text(text) if is_special(text) => text.bytes().for_each(|byte| match byte {
            b'\\' => out.put_slice(b"\\\\"),
            b'\t' => out.put_slice(b"\\t"),
            b'\n' => out.put_slice(b"\\n"),
            b'\r' => out.put_slice(b"\\r"),
            0 => out.put_slice(b"\\000"),
            _ => out.put_u8(byte),
        }),
        _ => cell.write_text(out),
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.write_text(out);
        Ok(if self.is_null() {
            IsNull::Yes
        } else {
            IsNull::No
        })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn fault(error: tokio_postgres::Error) -> Fault {
    let Some(refusal) = error.as_db_error() else {
        return Error::caused_by(&error).into();
    };
    let message = match refusal.where_().and_then(|it| it.split_once(", column ")) {
        Some((_, column)) => format!(
            "{} (column {})",
            refusal.message(),
            column.split(':').next().unwrap_or(column)
        ),
        None => refusal.message().to_owned(),
    };
    match refusal.code().code() {
        "23505" | "23P01" => Fault::Violation(Violation {
            message,
            subject: catalog::index_name(
                refusal.schema().unwrap_or_default(),
                refusal.constraint().unwrap_or_default(),
            ),
        }),
        _ if is_rows_fault(refusal) => Error::Unfit(message).into(),
        "42501" => Fault::Denied(message),
        _ => Error::unavailable(message).into(),
    }
}

fn is_rows_fault(refusal: &DbError) -> bool {
    let code = refusal.code().code();
    let is_in = |classes: &[&str]| classes.iter().any(|it| code.starts_with(it));
    // Some types, such as `tsquery` and PostGIS's, refuse bad text with a syntax error or an internal one.
    let context = refusal.where_().unwrap_or_default();
    let is_about_value = context.contains(", column ") || context.contains("portal parameter $");
    // Bad data, a broken constraint or check option, an exceeded limit, and a trigger's `RAISE` or `ASSERT`.
    is_in(&["21", "22", "23", "27", "44", "54", "P0"])
        // A column's name that is taken, as `xmin` is, and a value for a column that is always generated.
        || is_in(&["42701", "428C9"])
        || is_about_value && is_in(&["0A", "42", "XX000"])
        // A row security policy, which shares its code with a missing grant.
        || refusal.routine() == Some("ExecWithCheckOptions")
}
