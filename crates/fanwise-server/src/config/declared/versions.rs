//! Which of its nodes' files a cluster follows, so that a node with an older one undoes nothing.
//!
//! A note in the catalog names the current file by a digest of its declarations, and lists those that came before. It also
//! holds the current file's triggers, since any node may come to lead and run them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fanwise_admin::Monitor;
use fanwise_aws::{Aws, Trigger};
use fanwise_engine::{Edit, Engine};
use fanwise_model::{Catalog, Change, Millis, Note, Time};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

use super::unavailable;

const NOTE: &str = "config/declared";
const SUPERSEDED_MAX: usize = 1000;

/// How long other files wait for one whose node died while applying it.
const CLAIM: Millis = 30_000;

/// One state of a file's declarations.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Version {
    pub digest: String,
    /// The latest change of the file or of a job's, in milliseconds since 1970.
    pub modified_ms: Option<u64>,
}

/// A node's request that the cluster follow its file.
pub struct Proposal<'a> {
    pub version: &'a Version,
    /// The digest of the file that the node has had until now.
    pub replaces: Option<String>,
    pub is_forced: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct History {
    current: Version,
    /// Digests, oldest first.
    superseded: Vec<String>,
    /// Until then a node is applying the current file, and no other file may be applied.
    claimed_until: Time,
    triggers: Vec<StoredTrigger>,
}

#[derive(Serialize, Deserialize)]
struct StoredTrigger {
    name: String,
    queue: String,
    url: String,
    batch_size: usize,
    concurrency: usize,
    timeout: Duration,
}

impl History {
    fn of(catalog: &Catalog) -> Result<Self> {
        let stored = catalog.note(NOTE).map(|it| serde_json::from_str(&it.value));
        let history = stored
            .transpose()
            .context("cannot read which file the cluster follows")?;
        Ok(history.unwrap_or_default())
    }

    fn store(&self, edit: &mut Edit) -> Result<()> {
        edit.push(Change::PutNote(Note {
            key: NOTE.into(),
            value: serde_json::to_string(self)?,
            expires: None,
        }));
        Ok(())
    }

    fn outranks(&self, proposal: &Proposal) -> bool {
        let (current, version) = (&self.current, proposal.version);
        // Whoever replaces the current file on a running node intends to, even if the new file is an older one.
        let is_meant = proposal.is_forced || proposal.replaces.as_ref() == Some(&current.digest);
        let is_older = self.superseded.contains(&version.digest)
            || (version.modified_ms.zip(current.modified_ms)).is_some_and(|(own, its)| own < its);
        version.digest != current.digest && is_older && !is_meant
    }

    fn advance_to(&mut self, version: &Version, now: Time) {
        let next = Version {
            digest: version.digest.clone(),
            // A file from the future would outrank every file until then.
            modified_ms: version.modified_ms.map(|it| it.min(now)),
        };
        self.superseded.retain(|it| *it != next.digest);
        self.superseded
            .push(std::mem::replace(&mut self.current, next).digest);
        let surplus = self.superseded.len().saturating_sub(SUPERSEDED_MAX);
        self.superseded.drain(..surplus);
    }
}

impl Proposal<'_> {
    pub async fn is_outranked(&self, engine: &Engine) -> Result<bool> {
        let history = engine.catalog(History::of).await.map_err(unavailable)??;
        Ok(history.outranks(self))
    }

    /// Makes this the current file unless it is outranked, and says whether it did. [`Proposal::release`] must follow.
    pub async fn claim(&self, engine: &Engine) -> Result<bool> {
        change(engine, |history, now| {
            if history.outranks(self) {
                return Ok(false);
            }
            if history.current.digest != self.version.digest {
                if now < history.claimed_until {
                    return Err(unavailable("another node is applying its own file"));
                }
                history.advance_to(self.version, now);
            }
            history.claimed_until = now + CLAIM;
            Ok(true)
        })
        .await
    }

    /// `triggers` are the file's, if it was applied as far as them.
    pub async fn release(&self, engine: &Engine, triggers: Option<Vec<Trigger>>) -> Result<()> {
        let stored = |it: Trigger| StoredTrigger {
            name: it.name,
            queue: it.queue,
            url: it.url.into(),
            batch_size: it.batch_size,
            concurrency: it.concurrency,
            timeout: it.timeout,
        };
        change(engine, |history, _| {
            if history.current.digest == self.version.digest {
                history.claimed_until = 0;
                if let Some(triggers) = triggers {
                    history.triggers = triggers.into_iter().map(stored).collect();
                }
            }
            Ok(())
        })
        .await
    }
}

async fn change<T>(
    engine: &Engine,
    decide: impl FnOnce(&mut History, Time) -> Result<T>,
) -> Result<T> {
    let editing = engine.edit(|edit| {
        let outcome = History::of(edit.catalog()).and_then(|mut history| {
            let decision = decide(&mut history, edit.now())?;
            history.store(edit).map(|()| decision)
        });
        Ok::<_, fanwise_model::Error>(outcome)
    });
    editing.await.map_err(unavailable)?
}

/// Gives a node the current file's triggers, and notes whether its own file, with the digest `own`, is that one.
///
/// A node whose file declares nothing has no digest, and takes no part. It ends when the server begins to stop.
pub async fn follow(
    engine: Engine,
    aws: Aws,
    monitor: Arc<Monitor>,
    mut own: watch::Receiver<Option<String>>,
) {
    let (mut changes, mut seen) = (engine.catalog_changes(), None);
    loop {
        let note = engine.lookup(|catalog| Some(catalog.note(NOTE)?.value.clone()));
        let digest = own.borrow_and_update().clone();
        if let Some(digest) = digest.filter(|_| note != seen)
            && let Ok(history) = engine.lookup(History::of)
        {
            monitor.conditions.lock().is_file_outdated = history.current.digest != digest;
            let triggers = history.triggers.into_iter();
            aws.set_triggers(triggers.filter_map(|it| it.checked_by(&aws)).collect());
            seen = note;
        }
        tokio::select! {
            biased;
            () = engine.draining() => return,
            // A reload may also have changed which hosts a trigger may call.
            Ok(()) = own.changed() => seen = None,
            Ok(()) = changes.changed() => {}
        }
    }
}

impl StoredTrigger {
    fn checked_by(self, aws: &Aws) -> Option<Trigger> {
        let complain =
            |fault: &String| warn!("this node cannot run the trigger {}: {fault}", self.name);
        Some(Trigger {
            url: aws.trigger_url(&self.url).inspect_err(complain).ok()?,
            name: self.name,
            queue: self.queue,
            batch_size: self.batch_size,
            concurrency: self.concurrency,
            timeout: self.timeout,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(digest: &str, modified_ms: u64) -> Version {
        let (digest, modified_ms) = (digest.into(), Some(modified_ms));
        Version {
            digest,
            modified_ms,
        }
    }

    #[test]
    fn an_older_file_is_applied_only_if_that_is_meant() {
        let mut history = History::default();
        history.advance_to(&version("first", 10), 100);
        history.advance_to(&version("second", 5000), 200);
        #[rustfmt::skip]
        let cases = [
            ("second", 0, None, false, false),
            ("third", 200, None, false, false),
            ("first", 300, None, false, true),
            ("first", 300, Some("first"), false, true),
            ("never applied", 199, None, false, true),
            ("first", 10, Some("second"), false, false),
            ("first", 10, None, true, false),
        ];
        for (digest, modified_ms, replaces, is_forced, is_outranked) in cases {
            let proposal = Proposal {
                version: &version(digest, modified_ms),
                replaces: replaces.map(Into::into),
                is_forced,
            };
            assert_eq!(
                history.outranks(&proposal),
                is_outranked,
                "{digest} {replaces:?}"
            );
        }
    }
}
