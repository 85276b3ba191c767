//! The names of tables and columns.

const PROGRESS_TABLE: &str = "fanwise_progress";
/// PostgreSQL cuts a longer name without an error; the others allow a little more.
const NAME_BYTES_MAX: usize = 63;

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    // MySQL takes no character beyond U+FFFF in a name, and no blank at its end.
    let is_odd =
        name.contains(|it: char| it.is_control() || it.len_utf8() > 3) || name.ends_with(' ');
    if name.is_empty() || name.len() > NAME_BYTES_MAX || is_odd {
        let shown: String = name.chars().take(80).collect();
        return Err(format!(
            "{shown:?} cannot name a table or column: use 1 to {NAME_BYTES_MAX} bytes of ordinary characters"
        ));
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn plain(table: &str) -> Self {
        Self {
            schema: None,
            table: table.into(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.table.eq_ignore_ascii_case(PROGRESS_TABLE) {
            return Err(format!("the table {PROGRESS_TABLE} is fanwise's own"));
        }
        self.schema
            .iter()
            .chain([&self.table])
            .try_for_each(|it| check_name(it))
    }

    pub(super) fn progress_table(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            table: PROGRESS_TABLE.into(),
        }
    }

    /// The schema, or nothing for the connection's default.
    pub(super) fn schema(&self) -> &str {
        self.schema.as_deref().unwrap_or_default()
    }
}
