//! How a job in a cluster proves to its outputs that its node still owns its shard.

use async_trait::async_trait;
use fanwise_engine::Engine;
use fanwise_outputs::{Error, Fence};

/// Holds the handle of a term.
pub(crate) struct TermFence(pub Engine);

#[async_trait]
impl Fence for TermFence {
    /// By a commit, which the database refuses once a successor has opened the shard. No clock is trusted.
    async fn confirm(&self) -> Result<(), Error> {
        let committed = self.0.frontier(&[]).await;
        committed.map(drop).map_err(Error::unavailable)
    }
}
