//! The checks that every request passes before its body is read: the rules for web pages, then its credentials.

use std::sync::Arc;

use fanwise_access::{Credentials, Identity, Reason, Refusal, Site};
use fanwise_admin::Rejection;
use http::Request;

use super::apis::Api;
use crate::services::{Setup, State};

/// Decides which requests may reach the services.
pub struct Gate {
    pub state: Arc<State>,
    pub setup: Arc<Setup>,
    pub site: Site,
}

impl Gate {
    /// Gives no credentials if the request needs none.
    pub fn check(
        &self,
        api: &Api,
        request: &Request<()>,
        has_small_body: bool,
    ) -> Result<Option<Credentials>, Refusal> {
        self.site.check_host(request)?;
        // The catalog of a node that is not ready may be out of date, so even a "not found" from it could be wrong.
        if let Some(reason) = self.state.services().engine.unreadiness()
            && !is_report(request)
        {
            self.setup.monitor.count_rejection(Rejection::NotReady);
            return Err(Reason::Overloaded.because(reason));
        }
        if has_small_body && (api.is_public)(request) {
            return Ok(None);
        }
        self.site.check_origin(request)?;
        if !self.setup.has_keys {
            return Ok(None);
        }
        let credentials = (api.credentials)(&self.setup.loaded.load().keys, request)?;
        if credentials.are_absent() && !(has_small_body && (api.may_be_anonymous)(request)) {
            // Always fails, with the refusal for a request that has no credentials.
            Identity::Anonymous.key()?;
        }
        Ok(Some(credentials))
    }

    /// The key that a refused request names. An id that never was a key's may be a secret in the wrong place.
    pub fn claimed_key(&self, request: &Request<()>) -> Option<String> {
        let loaded = self.setup.loaded.load();
        (loaded.keys.claimed_id(request)).filter(|id| loaded.knows_key(id))
    }
}

/// Whether the request asks what is wrong, which a server should answer most of all when something is.
pub fn is_report(request: &Request<()>) -> bool {
    matches!(request.uri().path(), "/metrics" | "/admin/status")
}
