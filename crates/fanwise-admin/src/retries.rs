//! Makes a request with a `request_id` safe to send again: a repeat gets the first one's answer, and does nothing.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use fanwise_model::{DEDUP_WINDOW, Error, Time};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::Admin;
use crate::reply::Result;

pub const PARAMETER: &str = "request_id=";
const KEPT_MAX: usize = 1000;
/// Only what shows messages or a job's files has a longer answer, and that is harmless to repeat.
const ANSWER_BYTES_MAX: usize = 16 << 10;

type Answer = Arc<OnceCell<Response<Bytes>>>;

#[derive(Default)]
pub struct Retries {
    hasher: RandomState,
    kept: Mutex<Kept>,
}

/// By a hash of the whole request.
#[derive(Default)]
struct Kept {
    answers: HashMap<u64, Answer>,
    oldest_first: VecDeque<(Time, u64)>,
}

impl Kept {
    fn find(&mut self, now: Time, hash: u64) -> Answer {
        while let Some(&(time, old)) = self.oldest_first.front()
            && (time + DEDUP_WINDOW < now || self.oldest_first.len() >= KEPT_MAX)
        {
            self.oldest_first.pop_front();
            self.answers.remove(&old);
        }
        let answer = self.answers.entry(hash).or_insert_with(|| {
            self.oldest_first.push_back((now, hash));
            Answer::default()
        });
        answer.clone()
    }
}

impl Admin {
    /// A refusal is not kept, so its repeat is tried afresh.
    pub(crate) async fn route_once(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        if request.method().is_safe() || !parameters.any(|it| it.starts_with(PARAMETER)) {
            return self.route(&request).await;
        }
        let Retries { hasher, kept } = &*self.retries;
        let hash = hasher.hash_one((request.method(), request.uri(), request.body()));
        let (cell, admin) = (kept.lock().find(self.engine.now(), hash), self.clone());
        // On a task of its own, since the answer is most needed when the caller has lost its connection.
        let work = tokio::spawn(async move {
            let answer = cell.get_or_try_init(|| admin.route(&request)).await?;
            if answer.body().len() > ANSWER_BYTES_MAX {
                admin.retries.kept.lock().answers.remove(&hash);
            }
            Ok(answer.clone())
        });
        work.await.unwrap_or(Err(Error::Stopped.into()))
    }
}
