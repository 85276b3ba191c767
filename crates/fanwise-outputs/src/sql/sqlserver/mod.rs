//! SQL Server and Azure SQL.

mod catalog;
mod rows;
mod tls;

use async_trait::async_trait;
use fanwise_sql::Timestamp;
use futures_util::TryStreamExt;
use tiberius::time::{Date, DateTime2, Time};
use tiberius::{AuthMethod, Client, ColumnData, Config, EncryptionLevel, ToSql};
use tokio::io::DuplexStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};
use tokio_util::task::AbortOnDropHandle;

use super::cell::{Cell, Kind, TICKS_A_DAY};
use super::connection::{Connection, Fault, Violation};
use super::dialect::{self, Dialect, MARK, Retype};
use super::name::TableName;
use super::select::{Take, not_a_query};
use super::table::Table;
use crate::address::Address;
use crate::{Access, Error, Reach};

/// What the 900 bytes of a clustered key leave for its text, at two bytes a character.
const KEY_CHARS_MAX: usize = 430;

pub(super) static DIALECT: Dialect = Dialect {
    quotes: ('[', ']'),
    parameter_prefix: Some("@P"),
    // A call takes 2,100, of which sp_executesql uses two.
    parameters_max: 2_000,
    cast_to_text: "NVARCHAR(20)",
    short_text: "NVARCHAR(128)",
    type_name: |kind| match kind {
        Some(Kind::Bit) => "BIT",
        Some(Kind::Integer) => "BIGINT",
        Some(Kind::Float) => "FLOAT",
        Some(Kind::Decimal) => "DECIMAL(38, 18)",
        Some(Kind::DateTime) => "DATETIME2(7)",
        _ => "NVARCHAR(MAX)",
    },
    key_text: |columns| {
        format!(
            "NVARCHAR({}) COLLATE Latin1_General_100_BIN2",
            KEY_CHARS_MAX / columns
        )
    },
    list_tables: "SELECT name FROM sys.objects WHERE type IN ('U', 'V') \
        AND SCHEMA_NAME(schema_id) IN (@P1, CASE WHEN @P1 = N'' THEN SCHEMA_NAME() END)",
    create: |name, columns, marked| {
        let create = format!("CREATE TABLE {name} ({columns})");
        let id = format!("OBJECT_ID(N'{}')", name.replace('\'', "''"));
        match marked {
            false => create,
            true => format!(
                "BEGIN TRY BEGIN TRANSACTION; {create}; \
                 DECLARE @owner NVARCHAR(128) = OBJECT_SCHEMA_NAME({id}); DECLARE @name NVARCHAR(128) = OBJECT_NAME({id}); \
                 EXEC sys.sp_addextendedproperty N'MS_Description', N'{MARK}', N'SCHEMA', @owner, N'TABLE', @name; \
                 COMMIT; END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK; THROW; END CATCH"
            ),
        }
    },
    retype: Some(Retype {
        clause: |column, to| format!("ALTER COLUMN {column} {to} NULL"),
        // 0.1 would become 0.100000000000000006.
        changes_as_decimal: |column| format!("{column} IS NOT NULL"),
    }),
    // The setting ends with the call that carries the parameters.
    insert: |table, columns, rows, gives_identity| {
        let insert = dialect::insert(table, columns, rows, false);
        match gives_identity {
            true => format!("SET IDENTITY_INSERT {table} ON; {insert}"),
            false => insert,
        }
    },
    derived_table: dialect::derived_table,
    update: |table, rows, on, set| {
        let set = dialect::assignments("", set);
        format!("UPDATE t SET {set} FROM {table} AS t INNER JOIN {rows} ON {on}")
    },
    read_latest: "",
};

const SESSION: &str = "SET XACT_ABORT OFF; SET NOCOUNT OFF; SET IMPLICIT_TRANSACTIONS OFF; \
    SET ANSI_WARNINGS ON; SET ANSI_NULL_DFLT_ON ON";
/// A trigger's error or a failed conversion ends the whole transaction.
const ROLL_BACK_TO_SAVEPOINT: &str = "IF XACT_STATE() = 1 BEGIN ROLLBACK TRANSACTION fanwise; SELECT N'kept'; END \
    ELSE IF @@TRANCOUNT > 0 ROLLBACK";

struct SqlServer {
    client: Client<Compat<DuplexStream>>,
    _socket: AbortOnDropHandle<std::io::Result<()>>,
}

pub(super) async fn connect(
    address: &Address,
    access: &Access,
) -> Result<Box<dyn Connection>, Error> {
    let outcome = match log_in(address, &address.host, address.port).await? {
        // Azure SQL's gateway sends clients on to the node that holds the database.
        Err(tiberius::error::Error::Routing { host, port }) => {
            let name = host_of(&host);
            let allowed = access.check(Reach::Host { name, port });
            allowed.map_err(Error::unavailable)?;
            log_in(address, &host, port).await?
        }
        outcome => outcome,
    };
    let mut connection = outcome.map_err(fault)?;
    connection.run(SESSION).await?;
    Ok(Box::new(connection))
}

/// A server's name is its host, perhaps with `\instance`.
fn host_of(server: &str) -> &str {
    server.split('\\').next().unwrap_or(server)
}

async fn log_in(
    address: &Address,
    server: &str,
    port: u16,
) -> Result<tiberius::Result<SqlServer>, Error> {
    let mut config = Config::new();
    // The login carries this name whole, and Azure SQL finds the database by its instance.
    config.host(server);
    config.database(&address.database);
    config.application_name("fanwise");
    let password = address.url.password.as_deref().unwrap_or_default();
    config.authentication(AuthMethod::sql_server(&address.user, password));
    // The caller decides how long to wait.
    config.command_timeout(None);
    // The stream is encrypted beneath the driver.
    config.encryption(EncryptionLevel::NotSupported);
    let (stream, _socket) = tls::connect(address, host_of(server), port).await?;
    let client = Client::connect(config, stream.compat_write()).await;
    Ok(client.map(|client| SqlServer { client, _socket }))
}

impl SqlServer {
    /// Gives the number of rows in the answer.
    async fn batch(&mut self, sql: &str) -> Result<usize, Fault> {
        let stream = self.client.simple_query(sql).await.map_err(fault)?;
        let results = stream.into_results().await.map_err(fault)?;
        Ok(results.iter().map(Vec::len).sum())
    }
}

#[async_trait]
impl Connection for SqlServer {
    async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        self.batch(sql).await.map(drop)
    }

    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault> {
        let result = self.client.execute(sql, &bound(parameters)).await;
        // Triggers report their counts first, and statements that change nothing report zero.
        let result = result.map_err(fault)?;
        let mut counts = result.rows_affected().iter().copied();
        Ok(counts.rfind(|it| *it > 0).unwrap_or(0))
    }

    async fn query(
        &mut self,
        sql: &str,
        parameters: &[&Cell<'_>],
    ) -> Result<Vec<Vec<String>>, Fault> {
        let stream = self.client.query(sql, &bound(parameters)).await;
        let rows = stream.map_err(fault)?.into_first_result().await;
        let text = |row: &tiberius::Row, at: usize| {
            let text = row.try_get::<&str, _>(at).map_err(fault)?;
            Ok(text.unwrap_or_default().to_owned())
        };
        let texts = |row: &tiberius::Row| (0..row.len()).map(|at| text(row, at)).collect();
        rows.map_err(fault)?.iter().map(texts).collect()
    }

    /// SQL Server has no read-only transaction, so this one is rolled back.
    async fn select(&mut self, sql: &str, take: Take<'_>) -> Result<(), Fault> {
        self.begin().await?;
        let mut stream = self.client.query(sql, &[]).await.map_err(fault)?;
        if stream.columns().await.map_err(fault)?.is_none() {
            return Err(not_a_query());
        }
        let mut stream = stream.into_row_stream();
        while let Some(row) = stream.try_next().await.map_err(fault)? {
            take(&rows::json(&row))?;
        }
        drop(stream);
        self.roll_back().await
    }

    async fn begin(&mut self) -> Result<(), Fault> {
        self.run("BEGIN TRANSACTION").await
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        self.run("IF @@TRANCOUNT > 0 ROLLBACK").await
    }

    async fn set_savepoint(&mut self) -> Result<(), Fault> {
        self.run("SAVE TRANSACTION fanwise").await
    }

    /// SQL Server has no such statement: the next savepoint of that name hides this one.
    async fn release_savepoint(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<bool, Fault> {
        Ok(self.batch(ROLL_BACK_TO_SAVEPOINT).await? > 0)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Fault> {
        catalog::describe(self, name).await
    }
}

fn bound<'a>(cells: &[&'a Cell]) -> Vec<&'a dyn ToSql> {
    cells.iter().map(|it| *it as &dyn ToSql).collect()
}

/// Every cell of a column has one type. SQL Server would convert a list of mixed values to the highest of their types
/// before it stored them.
impl ToSql for Cell<'_> {
    fn to_sql(&self) -> ColumnData<'_> {
        match self {
            Cell::Absent(kind) | Cell::Null(kind) => match kind {
                Kind::Bit | Kind::Integer => ColumnData::I64(None),
                Kind::Float => ColumnData::F64(None),
                Kind::DateTime => ColumnData::DateTime2(None),
                _ => ColumnData::String(None),
            },
            Cell::Bit(bit) => ColumnData::I64(Some(i64::from(*bit))),
            Cell::Integer(number) => ColumnData::I64(Some(*number)),
            Cell::Float(number) => ColumnData::F64(Some(*number)),
            Cell::Text(text) => ColumnData::String(Some(text.as_ref().into())),
            Cell::DateTime(timestamp) => ColumnData::DateTime2(Some(datetime2(*timestamp))),
        }
    }
}

/// From 0001-01-01.
const DAYS_TO_1970: i64 = 719_162;

/// Days since 0001-01-01, and units of 100 ns since midnight.
fn datetime2(timestamp: Timestamp) -> DateTime2 {
    let days = timestamp.ticks().div_euclid(TICKS_A_DAY) + DAYS_TO_1970;
    DateTime2::new(
        Date::new(days as u32),
        Time::new(timestamp.ticks().rem_euclid(TICKS_A_DAY) as u64, 7),
    )
}

fn fault(error: tiberius::error::Error) -> Fault {
    // Failed conversions, overflows, nulls, broken constraints and check options, and values or rows that are too long.
    const UNFIT: [u32; 23] = [
        206, 220, 232, 235, 241, 242, 245, 248, 257, 295, 339, 511, 515, 547, 550, 1946, 2628,
        8102, 8114, 8115, 8134, 8152, 8169,
    ];
    let tiberius::error::Error::Server(refusal) = &error else {
        return Error::caused_by(&error).into();
    };
    let message = refusal.message().to_owned();
    match refusal.code() {
        // The key's value comes last, in parentheses.
        2601 | 2627 => Fault::Violation(Violation {
            subject: message.split(" (").next().unwrap_or_default().into(),
            message,
        }),
        229 | 230 => Fault::Denied(message),
        // Too many columns, a name that is taken, a column that others depend on, malformed XML, a row security
        // policy, and a trigger's rollback or own error.
        1702 | 2705 | 4922 | 5074 | 9400..=9465 | 33_504 | 3609 | 50_000.. => {
            Error::Unfit(message).into()
        }
        code if UNFIT.contains(&code) => Error::Unfit(message).into(),
        _ => Error::caused_by(&error).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datetimes_count_days_from_the_year_one() {
        let parts = |it: DateTime2| (it.date().days(), it.time().increments());
        assert_eq!(parts(datetime2(Timestamp::from_ticks(i64::MIN))), (0, 0));
        assert_eq!(
            parts(datetime2(Timestamp::from_ticks(-1))),
            (719_161, 863_999_999_999)
        );
    }
}
