//! Explains why a query cannot go on, and names the cures.

use fanwise_sql::RunError;

use super::Run;
use crate::Error;
use crate::input::read_event;
use crate::job::Job;
use crate::store::BadEvent;

/// Why a job's worker ended.
pub(crate) struct Failure {
    pub error: Error,
    /// The event that can be skipped to get past it, and the reason for its dead letter.
    pub bad_event: Option<(BadEvent, String)>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            bad_event: None,
        }
    }
}

impl Run {
    /// The event at fault, unless the error came from a closing window or an unmatched join.
    pub(super) fn bad_event(&self, error: &RunError) -> Option<BadEvent> {
        let origin = error.event.as_ref()?;
        let input = self.definition.plan.input_index(&origin.input)?;
        let cursor = &self.position.cursors[input];
        Some(BadEvent {
            input: cursor.input.clone(),
            topic: cursor.topic,
            position: origin.position.into(),
            is_text: self.definition.inputs[input].value.is_text,
            timestamp: error.timestamp,
            waited: origin
                .part
                .map(|part| (self.definition.query_digest(), part)),
        })
    }

    /// With `is_partly_written`, an output already has a row of the event, which only an edit can account for.
    pub(super) async fn explain(
        &self,
        job: &Job,
        error: RunError,
        is_partly_written: bool,
    ) -> Failure {
        let bad_event = self.bad_event(&error);
        let (mut place, mut body) = (String::new(), None);
        let mut error = RunError {
            event: None,
            ..error
        };
        if let Some(event) = &bad_event {
            error.timestamp = None;
            if let Ok(Some((logged, part))) = read_event(job.engine(), event).await {
                place = format!(
                    ", for event {} of {}",
                    part.id(job.engine(), &logged),
                    event.input
                );
                body = Some(part.body(&logged).to_owned());
            }
        }
        let cures = match (&bad_event, is_partly_written) {
            (None, _) => "no one event is at fault, so apply a corrected query".into(),
            (_, true) if self.definition.drops_bad_events => "apply a corrected query".into(),
            (_, true) => "apply a corrected query, or on_bad_event = \"dead-letter\"".into(),
            (_, false) => format!(
                "run `fanwise job skip {}` to dead-letter the event, set on_bad_event = \"dead-letter\" for all such \
                 events, or apply a corrected query",
                job.name
            ),
        };
        let unquoted = RunError {
            message: "the query failed".into(),
            ..error.clone()
        };
        let mut report = job
            .error(format!("{unquoted}{place}; {cures}"))
            .quoting(format!("{error}{place}; {cures}"));
        if let Some(body) = body {
            report = report.about(&body);
        }
        Failure {
            error: Error::Query(report.into()),
            bad_event: bad_event
                .filter(|_| !is_partly_written)
                .map(|it| (it, error.to_string())),
        }
    }
}
