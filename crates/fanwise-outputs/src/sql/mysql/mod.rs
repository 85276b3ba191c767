//! MySQL and MariaDB, in strict mode and in UTC.

mod catalog;
mod rows;

use std::time::Duration;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts, Value};

use super::cell::{Cell, Kind};
use super::connection::{Connection, Fault, Violation};
use super::dialect::{self, Dialect, MARK, Retype};
use super::name::TableName;
use super::select::{Take, not_a_query};
use super::table::Table;
use crate::Error;
use crate::address::Address;

/// What InnoDB's 3,072 bytes for a key leave for its text, at four bytes a character.
const KEY_CHARS_MAX: usize = 750;

pub(super) static DIALECT: Dialect = Dialect {
    quotes: ('`', '`'),
    parameter_prefix: None,
    parameters_max: 65_535,
    cast_to_text: "CHAR",
    short_text: "VARCHAR(128)",
    type_name: |kind| match kind {
        Some(Kind::Bit) => "BOOLEAN",
        Some(Kind::Integer) => "BIGINT",
        Some(Kind::Float) => "DOUBLE",
        Some(Kind::Decimal) => "DECIMAL(65, 30)",
        Some(Kind::DateTime) => "DATETIME(6)",
        _ => "LONGTEXT",
    },
    // Each server reads one of the two comments. Both collations also keep `a` and `a ` apart.
    key_text: |columns| {
        format!(
            "VARCHAR({}) /*!80017 COLLATE utf8mb4_0900_bin */ /*M!100202 COLLATE utf8mb4_nopad_bin */",
            KEY_CHARS_MAX / columns
        )
    },
    list_tables: "SELECT TABLE_NAME FROM information_schema.TABLES \
        WHERE TABLE_SCHEMA = COALESCE(NULLIF(?, ''), DATABASE())",
    create: |name, columns, marked| {
        let comment = if marked { MARK } else { "" };
        format!(
            "CREATE TABLE {name} ({columns}) ENGINE=InnoDB CHARSET=utf8mb4 COLLATE=utf8mb4_bin COMMENT='{comment}'"
        )
    },
    retype: Some(Retype {
        clause: |column, to| format!("MODIFY {column} {to}"),
        changes_as_decimal: |column| format!("{column} <> CAST({column} AS DECIMAL(65, 30))"),
    }),
    insert: dialect::insert,
    derived_table: |columns, rows| {
        let first = rows[0].iter().zip(columns);
        let first: Vec<_> = first.map(|(it, name)| format!("{it} AS {name}")).collect();
        let rows: Vec<_> = [&first]
            .into_iter()
            .chain(&rows[1..])
            .map(|it| it.join(", "))
            .collect();
        format!("(SELECT {}) AS r", rows.join(" UNION ALL SELECT "))
    },
    update: |table, rows, on, set| {
        let set = dialect::assignments("t.", set);
        format!("UPDATE {rows} STRAIGHT_JOIN {table} AS t ON {on} SET {set}")
    },
    read_latest: " LOCK IN SHARE MODE",
};

/// Without `NO_AUTO_VALUE_ON_ZERO`, an id of 0 would be replaced. A violation names its key only in its message, so
/// that must be English. The timeout frees the progress row from a connection whose client has vanished.
/// MariaDB's cache of subqueries would give `A` the answer that it found for `a`.
const SESSION: &str = "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', \
    lc_messages = 'en_US', time_zone = '+00:00', autocommit = 1, wait_timeout = 90 \
    /*M! , optimizer_switch = 'subquery_cache=off' */";

/// A value that is out of range, malformed, or has a character that the character set lacks.
const BAD_VALUE: [u16; 8] = [1264, 1292, 1300, 1366, 1916, 1977, 3854, 3988];

struct Mysql(Conn);

pub(super) async fn connect(address: &Address) -> Result<Box<dyn Connection>, Error> {
    let mut options = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .user(Some(&address.user))
        .pass(address.url.password.as_ref())
        .db_name(Some(&address.database))
        .prefer_socket(false)
        .client_found_rows(true)
        .tcp_keepalive(Some(Duration::from_secs(30)));
    if address.url.tls {
        let roots = address
            .url
            .authorities()
            .map_err(Error::unavailable)?
            .iter()
            .map(|it| it.to_vec().into())
            .collect();
        options = options.ssl_opts(
            SslOpts::default()
                .with_root_certs(roots)
                .with_disable_built_in_roots(true),
        );
    }
    let mut connection = Mysql(Conn::new(options).await.map_err(fault)?);
    connection.run(SESSION).await?;
    Ok(Box::new(connection))
}

#[async_trait]
impl Connection for Mysql {
    async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        self.0.query_drop(sql).await.map_err(fault)
    }

    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault> {
        self.0
            .exec_drop(sql, values(parameters))
            .await
            .map_err(fault)?;
        Ok(self.0.affected_rows())
    }

    async fn query(
        &mut self,
        sql: &str,
        parameters: &[&Cell<'_>],
    ) -> Result<Vec<Vec<String>>, Fault> {
        let rows: Vec<mysql_async::Row> =
            self.0.exec(sql, values(parameters)).await.map_err(fault)?;
        // Even in strict mode a query only warns of a failed cast, and goes on with another value.
        if self.0.get_warnings() > 0 {
            let warnings: Vec<(String, u16, String)> =
                self.0.query("SHOW WARNINGS").await.map_err(fault)?;
            let mut warnings = warnings.into_iter().filter(|it| it.0 != "Note");
            if let Some((_, _, message)) = warnings.find(|it| BAD_VALUE.contains(&it.1)) {
                return Err(Error::Unfit(message).into());
            }
        }
        let text = |value| mysql_async::from_value_opt(value).unwrap_or_default();
        Ok(rows
            .into_iter()
            .map(|row| row.unwrap().into_iter().map(text).collect())
            .collect())
    }

    async fn select(&mut self, sql: &str, take: Take<'_>) -> Result<(), Fault> {
        self.run("SET SESSION TRANSACTION READ ONLY").await?;
        let statement = self.0.prep(sql).await.map_err(fault)?;
        if statement.num_columns() == 0 {
            return Err(not_a_query());
        }
        let mut result = self.0.exec_iter(statement, ()).await.map_err(fault)?;
        while let Some(row) = result.next().await.map_err(fault)? {
            take(&rows::json(&row))?;
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<(), Fault> {
        self.run("START TRANSACTION").await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<bool, Fault> {
        self.run("ROLLBACK TO fanwise").await.map(|()| true)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Fault> {
        catalog::describe(self, name).await
    }
}

fn values(cells: &[&Cell]) -> Vec<Value> {
    let value = |cell: &&Cell| match cell {
        Cell::Absent(_) | Cell::Null(_) => Value::NULL,
        Cell::Bit(bit) => Value::Int(i64::from(*bit)),
        Cell::Integer(number) => Value::Int(*number),
        Cell::Float(number) => Value::Double(*number),
        Cell::Text(text) => Value::Bytes(text.as_bytes().into()),
        Cell::DateTime(timestamp) => {
            let at = timestamp.civil();
            let [month, day, hour, minute, second] =
                [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|it| it as u8);
            Value::Date(
                at.year() as u16,
                month,
                day,
                hour,
                minute,
                second,
                at.subsec_nanosecond() as u32 / 1000,
            )
        }
    };
    cells.iter().map(value).collect()
}

fn fault(error: mysql_async::Error) -> Fault {
    // Bad data that has no SQLSTATE of class 22 or 23: a row too large, a cut value, no default, a broken CHECK or
    // check option, no partition for the value, a bad value for a generated column or an index on an expression.
    const UNFIT: [u16; 16] = [
        1118, 1265, 1364, 3819, 1369, 1526, 1748, 1411, 3751, 3752, 3903, 3904, 3905, 3906, 3907,
        4078,
    ];
    // A column's name that is taken or not allowed, too many columns, and a key that is too long.
    const UNFIT_COLUMN: [u16; 4] = [1060, 1166, 1117, 1071];
    let mysql_async::Error::Server(error) = error else {
        return Error::caused_by(&error).into();
    };
    let is_listed = |codes: &[u16]| codes.contains(&error.code);
    // Class 45 is a trigger's `SIGNAL`.
    let is_of_class = ["22", "23", "45"].contains(&error.state.get(..2).unwrap_or(""));
    match error.code {
        1062 | 1586 => Fault::Violation(Violation {
            subject: catalog::violated_key(&error.message),
            message: error.message,
        }),
        // An object, for an index on the items of an array.
        1235 if error.message.contains("CAST-ing") => Error::Unfit(error.message).into(),
        1142 | 1143 => Fault::Denied(error.message),
        _ if is_of_class
            || is_listed(&UNFIT)
            || is_listed(&UNFIT_COLUMN)
            || is_listed(&BAD_VALUE) =>
        {
            Error::Unfit(error.message).into()
        }
        _ => Error::unavailable(error.message).into(),
    }
}
