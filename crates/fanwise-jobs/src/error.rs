//! Why a request about a job was refused.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    #[error("there is no job named {0:?}")]
    NoSuchJob(String),
    /// The definition is wrong, or names something that does not exist.
    #[error(transparent)]
    Definition(#[from] Problem),
    /// The job cannot do this as things stand.
    #[error("{0}")]
    Refused(String),
    #[error(
        "output {output} has {has} of the {had} rows that it had confirmed, as after a restore or a change of \
         database; start the job with --from TIME to write rows again, or with --from now"
    )]
    Behind { output: String, has: u64, had: u64 },
    #[error(
        "output {output} has rows that the job's input does not account for, as after restoring the server from a backup"
    )]
    Ahead { output: String, has: u64 },
    /// The query met something that it cannot compute.
    #[error("{}", .0.message)]
    Query(Box<crate::ErrorReport>),
    #[error(transparent)]
    Engine(#[from] fanwise_model::Error),
}

impl Error {
    /// Whether the engine asks to be tried again later.
    pub(crate) fn is_transient(&self) -> bool {
        use fanwise_model::Error::{Overloaded, Unavailable};
        matches!(self, Self::Engine(Overloaded(_) | Unavailable))
    }
}

/// A fault in a job's files.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{}{}{message}", file.as_ref().map(|it| format!("{it}: ")).unwrap_or_default(), line.map(|it| format!("line {it}: ")).unwrap_or_default())]
pub struct Problem {
    /// The attached file that holds it, or `None` for the definition itself.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
    pub message: String,
}

impl Problem {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self {
            file: None,
            line: None,
            message: message.to_string(),
        }
    }

    pub(crate) fn at(line: usize, message: impl ToString) -> Self {
        Self {
            line: Some(line),
            ..Self::new(message)
        }
    }

    pub(crate) fn in_file(self, file: &str) -> Self {
        Self {
            file: Some(file.into()),
            ..self
        }
    }
}
