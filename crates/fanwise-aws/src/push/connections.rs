//! Bounds the connections that stay open between posts.
//!
//! The HTTP client's pool has no limit over all endpoints. But it keeps no more connections to one than were in use at
//! once, so that number is counted here. A post for which the account has no room closes its connection afterwards.

use std::collections::HashMap;
use std::time::Duration;

use fanwise_engine::account::{Budget, Holder, Reservation};
use http::HeaderValue;
use http::header::CONNECTION;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use tokio::time::Instant;
use url::Origin;

use crate::Aws;

/// The pool looks for idle connections this often, so one may stay for twice as long.
pub const IDLE_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct KeptConnections(Mutex<HashMap<Origin, Endpoint>>);

struct Endpoint {
    in_use: u64,
    most_in_use: Reservation,
    last_used: Instant,
}

/// A connection that returns to the pool when its post is over.
pub struct Kept<'a>(&'a KeptConnections, Origin);

impl KeptConnections {
    fn take(&self, budget: &Budget, origin: Origin) -> Option<Kept<'_>> {
        let (mut endpoints, now) = (self.0.lock(), Instant::now());
        if endpoints
            .get(&origin)
            .is_none_or(|it| it.in_use == it.most_in_use.amount())
        {
            endpoints.retain(|_, it| it.in_use > 0 || now < it.last_used + 2 * IDLE_TIME_MAX);
        }
        let endpoint = endpoints.entry(origin.clone()).or_insert_with(|| Endpoint {
            in_use: 0,
            most_in_use: budget.charge(&Holder::Unnamed, 0),
            last_used: now,
        });
        let most = endpoint.most_in_use.amount().max(endpoint.in_use + 1);
        endpoint.most_in_use.resize_if_room(most).then(|| {
            endpoint.in_use += 1;
            Kept(self, origin)
        })
    }
}

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        if let Some(endpoint) = self.0.0.lock().get_mut(&self.1) {
            (endpoint.in_use, endpoint.last_used) = (endpoint.in_use - 1, Instant::now());
        }
    }
}

impl Aws {
    /// Hold the second part until the answer has been read.
    pub(crate) async fn send_post(
        &self,
        request: RequestBuilder,
    ) -> reqwest::Result<(Response, Option<Kept<'_>>)> {
        let (client, request) = request.build_split();
        let (mut request, budget) = (request?, &self.engine.account().kept_connections);
        let kept = self.pusher.connections.take(budget, request.url().origin());
        if kept.is_none() {
            (request.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok((client.execute(request).await?, kept))
    }
}

#[cfg(test)]
mod tests {
    use fanwise_engine::account::{Account, Sizes};
    use url::Url;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_endpoint_keeps_its_connections_until_they_have_idled() {
        let account = Account::new(Sizes {
            open_posts: 2,
            ..Sizes::default()
        });
        let kept = KeptConnections::default();
        let take = |url| kept.take(&account.kept_connections, Url::parse(url).unwrap().origin());
        let both = [take("http://a/1"), take("http://a/2")];
        assert!(both.iter().all(Option::is_some) && take("http://a/3").is_none());
        drop(both);
        assert!(take("http://a/3").is_some() && take("http://b").is_none());
        tokio::time::advance(2 * IDLE_TIME_MAX).await;
        assert!(take("http://b").is_some());
    }
}
