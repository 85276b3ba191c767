//! One request from its head to its answer, and where that is reported: the metrics, the debug log and the audit log.

use std::net::IpAddr;
use std::time::Instant;

use fanwise_access::{Field, Reason, RequestRecord, Service};
use fanwise_admin::{CLIENT_GONE, Operation, Rejection};
use http::StatusCode;
use tracing::{Level, debug};

use crate::audit::Line;
use crate::services::Setup;

/// Dropped before [`Exchange::end`], it reports that the client has gone: a change may take effect all the same.
pub struct Exchange<'a> {
    pub record: RequestRecord,
    setup: &'a Setup,
    service: Service,
    address: IpAddr,
    began: Instant,
    has_ended: bool,
}

impl<'a> Exchange<'a> {
    pub fn begin(setup: &'a Setup, service: Service, address: IpAddr) -> Self {
        let may_be_logged = setup.audit.is_on() || tracing::enabled!(Level::DEBUG);
        Self {
            record: match may_be_logged {
                true => RequestRecord::with_names(),
                false => RequestRecord::default(),
            },
            setup,
            service,
            address,
            began: Instant::now(),
            has_ended: false,
        }
    }

    /// Waits for the line of an audited operation, so that no client has an answer which a crash could take from the log.
    pub async fn end(&mut self, status: StatusCode) {
        self.has_ended = true;
        if self.report(status.as_u16()) {
            Box::pin(self.setup.audit.flush()).await;
        }
    }

    /// Says whether it gave the audit log a line to wait for.
    fn report(&self, status: u16) -> bool {
        let (monitor, record) = (&self.setup.monitor, &self.record);
        let operation = monitor.requests.operation(record, self.service);
        let duration = self.began.elapsed();
        operation.count(status, duration);
        let rejection = record.refusal().and_then(Rejection::of);
        if let Some(rejection) = rejection {
            monitor.count_rejection(rejection);
        }
        if !record.keeps_names() {
            return false;
        }
        let own = &self.setup.options.aws;
        debug!(
            api = operation.api,
            operation = operation.name,
            resource = record.get(Field::Resource),
            account = record.get(Field::Account).unwrap_or(&own.account),
            region = record.get(Field::Region).unwrap_or(&own.region),
            key = record.get(Field::Key),
            address = %self.address,
            status,
            micros = duration.as_micros() as u64,
            "request"
        );
        self.setup.audit.is_on() && self.audit(operation, status, rejection)
    }

    fn audit(&self, operation: &Operation, status: u16, rejection: Option<Rejection>) -> bool {
        let is_throttled =
            matches!(status, 429 | 503) || self.record.refusal() == Some(Reason::Overloaded);
        let outcome = match (rejection, status) {
            (Some(rejection), _) => rejection.name(),
            _ if is_throttled => "unavailable",
            (_, ..400) => "ok",
            (_, CLIENT_GONE) => "interrupted",
            _ => "failed",
        };
        let line = Line {
            key: self.record.get(Field::Key),
            action: &operation.action,
            resource: self.record.get(Field::Resource).unwrap_or("*"),
            address: Some(self.address.to_canonical()),
            outcome,
            status: Some(status),
            target: self.record.get(Field::Target),
            route: operation.name.contains('/').then_some(&operation.name),
            ..Line::default()
        };
        // Without a key, only a subscription's links get this far, and a wrong token is a refusal like any other.
        let is_keyless_failure = self.setup.has_keys && line.key.is_none() && status >= 400;
        let is_attempted =
            operation.is_audited && self.record.refusal().is_none() && !is_keyless_failure;
        if is_attempted {
            self.setup.audit.write(&line);
        } else if operation.is_audited || rejection.is_some() || is_throttled {
            self.setup.audit.write_refusal(outcome, line);
        }
        is_attempted
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.report(CLIENT_GONE);
        }
    }
}
