//! The rules that every batch request shares, and the form of an entry that failed alone.

use hashbrown::HashSet;
use serde::Serialize;

use crate::error::Service;
use crate::{Code, Error, Result, Text, arn};

const ID_LENGTH_MAX: usize = 80;

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FailedEntry<'a> {
    pub id: Text<'a>,
    pub sender_fault: bool,
    pub code: String,
    pub message: String,
}

impl<'a> FailedEntry<'a> {
    pub(crate) fn new(service: Service, id: Text<'a>, error: Error) -> Self {
        Self {
            id,
            sender_fault: true,
            code: error.code.query_code(service),
            message: error.message,
        }
    }
}

/// Checks the number of entries and their ids. `action` is the operation's name.
pub fn check<T>(
    service: Service,
    action: &str,
    entries_max: usize,
    entries: &[T],
    id_of: impl Fn(&T) -> &str,
) -> Result<()> {
    let refuse = |code: Code, sqs: String, sns: String| {
        Err(code.because(if service == Service::Sqs { sqs } else { sns }))
    };
    if entries.is_empty() {
        return refuse(
            Code::EmptyBatchRequest,
            format!("There should be at least one {action}RequestEntry in the request."),
            "The batch request doesn't contain any entries.".into(),
        );
    }
    if entries.len() > entries_max {
        return refuse(
            Code::TooManyEntriesInBatchRequest,
            format!(
                "Maximum number of entries per request are {entries_max}. You have sent {}.",
                entries.len()
            ),
            "The batch request contains more entries than permissible.".into(),
        );
    }
    let mut ids = HashSet::with_capacity(entries.len());
    for id in entries.iter().map(&id_of) {
        if !arn::is_word(id, ID_LENGTH_MAX) {
            let fault = if id.len() > ID_LENGTH_MAX {
                "is too long"
            } else {
                "contains an impermissible character"
            };
            return refuse(
                Code::InvalidBatchEntryId,
                "A batch entry id can only contain alphanumeric characters, hyphens and \
                 underscores. It can be at most 80 letters long."
                    .into(),
                format!("The Id of a batch entry in the batch request {fault}: {id}"),
            );
        }
        if !ids.insert(id) {
            return refuse(
                Code::BatchEntryIdsNotDistinct,
                format!("Id {id} repeated."),
                "Two or more batch entries in the request have the same Id.".into(),
            );
        }
    }
    Ok(())
}
