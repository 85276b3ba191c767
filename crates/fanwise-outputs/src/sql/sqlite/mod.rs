//! SQLite, in write-ahead mode so that others can read the file meanwhile. Calls run on the blocking threads.

mod catalog;
mod rows;

use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{ErrorCode, OpenFlags, ffi, params_from_iter, types::Value};

use super::cell::{Cell, Kind};
use super::connection::{Connection, Fault, Violation};
use super::dialect::{self, Dialect, MARK};
use super::name::TableName;
use super::select::Take;
use super::table::Table;
use crate::Error;

pub(super) static DIALECT: Dialect = Dialect {
    quotes: ('"', '"'),
    parameter_prefix: None,
    parameters_max: 32_766,
    cast_to_text: "TEXT",
    short_text: "TEXT",
    // A column with a numeric type would round a decimal to a float.
    type_name: |kind| match kind {
        Some(Kind::Bit | Kind::Integer) => "INTEGER",
        Some(Kind::Float) => "REAL",
        Some(Kind::Decimal) | None => "",
        Some(_) => "TEXT",
    },
    key_text: |_| "TEXT".into(),
    list_tables: "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND ? = ''",
    create: |name, columns, marked| match marked {
        true => format!("CREATE TABLE {name} (/* {MARK} */ {columns})"),
        false => format!("CREATE TABLE {name} ({columns})"),
    },
    retype: None,
    // Any `OR` clause would override those of the table's triggers.
    insert: dialect::insert,
    derived_table: |columns, rows| {
        let named = columns.iter().zip(1..);
        let named: Vec<_> = named
            .map(|(it, at)| format!("column{at} AS {it}"))
            .collect();
        format!(
            "(SELECT {} FROM {}) AS r",
            named.join(", "),
            dialect::values(rows)
        )
    },
    update: dialect::update,
    read_latest: "",
};

struct Sqlite {
    database: Arc<Mutex<rusqlite::Connection>>,
    path: PathBuf,
    inode: Option<u64>,
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|it| it.ino())
}

pub(super) async fn connect(path: PathBuf, may_create: bool) -> Result<Box<dyn Connection>, Error> {
    let open = move || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
        if !may_create && !path.try_exists()? {
            return Err(Error::table_is_gone().into());
        }
        // Switching a new file to write-ahead mode fails, without waiting, if another output does so too.
        static OPENING: Mutex<()> = Mutex::new(());
        let _alone = OPENING.lock();
        let make_private = |folder| {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
        };
        path.parent().map(make_private).transpose()?;
        // SQLite would make the file readable by all. Closing an existing one would drop this process's locks on it.
        if !path.try_exists()? {
            let mut options = std::fs::File::options();
            options.append(true).create(true).mode(0o600).open(&path)?;
        }
        let sqlite = Sqlite::open(path, OpenFlags::default())?;
        // On macOS, only `fullfsync` reaches the disk.
        sqlite.database.lock().execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON",
        )?;
        Ok(sqlite)
    };
    let opened = tokio::task::spawn_blocking(open).await;
    let opened = opened.map_err(Error::unavailable)?;
    Ok(Box::new(opened.map_err(Error::unavailable)?))
}

/// Neither creates the file nor changes its journal mode.
pub(super) async fn connect_to_read(path: PathBuf) -> Result<Box<dyn Connection>, Error> {
    let open = move || {
        if !path.is_file() {
            return Err(Error::unavailable(
                "the server's outputs folder has no such file",
            ));
        }
        Ok(Sqlite::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(fault)?)
    };
    let opened = tokio::task::spawn_blocking(open).await;
    Ok(Box::new(opened.map_err(Error::unavailable)??))
}

impl Sqlite {
    fn open(path: PathBuf, flags: OpenFlags) -> rusqlite::Result<Self> {
        let database = rusqlite::Connection::open_with_flags(&path, flags)?;
        database.busy_timeout(Duration::from_secs(5))?;
        Ok(Self {
            database: Arc::new(Mutex::new(database)),
            inode: inode(&path),
            path,
        })
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&rusqlite::Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let database = self.database.clone();
        let outcome = tokio::task::spawn_blocking(move || call(&database.lock())).await;
        outcome.map_err(Error::unavailable)?
    }

    /// Runs `sql` and gives true, unless a conflict clause or a trigger has rolled the transaction back.
    async fn run_in_transaction(&self, sql: &'static str) -> Result<bool, Fault> {
        self.call(move |db| match db.is_autocommit() {
            true => Ok(false),
            false => db.execute_batch(sql).map(|()| true).map_err(fault),
        })
        .await
    }
}

#[async_trait]
impl Connection for Sqlite {
    async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        let sql = sql.to_owned();
        self.call(move |db| db.execute_batch(&sql).map_err(fault))
            .await
    }

    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault> {
        let (sql, values) = (sql.to_owned(), values(parameters));
        self.call(move |db| {
            let mut statement = db.prepare_cached(&sql).map_err(fault)?;
            match statement.execute(params_from_iter(values)) {
                Ok(changed) => Ok(changed as u64),
                // The statement is sound, so a function failed on a value, as `json_extract` does in a trigger.
                Err(error) if is_from_function(&error) => {
                    Err(Error::Unfit(error.to_string()).into())
                }
                Err(error) => Err(fault(error)),
            }
        })
        .await
    }

    async fn query(
        &mut self,
        sql: &str,
        parameters: &[&Cell<'_>],
    ) -> Result<Vec<Vec<String>>, Fault> {
        let (sql, values) = (sql.to_owned(), values(parameters));
        self.call(move |db| {
            let mut statement = db.prepare_cached(&sql).map_err(fault)?;
            let width = statement.column_count();
            let texts = |row: &rusqlite::Row| (0..width).map(|at| row.get(at)).collect();
            let rows = statement.query_map(params_from_iter(values), texts);
            rows.and_then(Iterator::collect).map_err(fault)
        })
        .await
    }

    async fn select(&mut self, sql: &str, take: Take<'_>) -> Result<(), Fault> {
        let _interrupter = rows::Interrupter(self.database.lock().get_interrupt_handle());
        let (sql, (sender, mut receiver)) =
            (sql.to_owned(), tokio::sync::mpsc::channel::<Vec<String>>(1));
        let taking = async {
            while let Some(rows) = receiver.recv().await {
                rows.iter().try_for_each(|it| take(it))?;
            }
            Ok(())
        };
        tokio::try_join!(self.call(move |db| rows::send(db, &sql, &sender)), taking).map(drop)
    }

    async fn begin(&mut self) -> Result<(), Fault> {
        let (path, opened) = (self.path.clone(), self.inode);
        // SQLite would go on writing to a file that has been deleted or replaced.
        self.call(move |db| match inode(&path) == opened {
            true => db.execute_batch("BEGIN IMMEDIATE").map_err(fault),
            false => Err(Error::table_is_gone().into()),
        })
        .await
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        self.run_in_transaction("ROLLBACK").await.map(drop)
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<bool, Fault> {
        self.run_in_transaction("ROLLBACK TO fanwise; RELEASE fanwise")
            .await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Fault> {
        catalog::describe(self, name).await
    }
}

fn values(cells: &[&Cell]) -> Vec<Value> {
    let value = |cell: &&Cell| match cell {
        Cell::Absent(_) | Cell::Null(_) => Value::Null,
        Cell::Bit(bit) => Value::Integer(i64::from(*bit)),
        Cell::Integer(number) => Value::Integer(*number),
        Cell::Float(number) => Value::Real(*number),
        Cell::Text(text) => Value::Text(text.to_string()),
        Cell::DateTime(timestamp) => Value::Text(timestamp.to_string()),
    };
    cells.iter().map(value).collect()
}

fn extended_code(error: &rusqlite::Error) -> Option<i32> {
    error.sqlite_error().map(|it| it.extended_code.get())
}

/// A cached statement whose table has changed fails with the same code, and says "no such" or "has no".
fn is_from_function(error: &rusqlite::Error) -> bool {
    let message = error.to_string();
    extended_code(error) == Some(ffi::SQLITE_ERROR)
        && !["no such", "has no"].iter().any(|it| message.contains(it))
}

fn fault(error: rusqlite::Error) -> Fault {
    use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    let message = error.to_string();
    match (error.sqlite_error_code(), extended_code(&error)) {
        (
            _,
            Some(
                ffi::SQLITE_CONSTRAINT_UNIQUE
                | ffi::SQLITE_CONSTRAINT_PRIMARYKEY
                | ffi::SQLITE_CONSTRAINT_ROWID,
            ),
        ) => Fault::Violation(Violation {
            subject: format!("{message}\n"),
            message,
        }),
        (Some(ConstraintViolation | TypeMismatch | TooBig), _) => Error::Unfit(message).into(),
        // It has no code of its own.
        _ if message.starts_with("duplicate column name") => Error::Unfit(message).into(),
        _ => Error::unavailable(message).into(),
    }
}
