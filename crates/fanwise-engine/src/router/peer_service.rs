//! Answers the calls of other nodes.

use super::Node;
use crate::membership::{Call, CallError, encode};

/// What a node's listener hands the calls of authenticated peers to.
#[derive(Clone)]
pub struct PeerService(pub(crate) Node);

impl PeerService {
    /// Takes what a peer gave to [`Network::call`](crate::cluster::Network::call), and gives what that returns.
    pub async fn answer(&self, call: Vec<u8>) -> Vec<u8> {
        let node = &self.0;
        let answer = async {
            let (call, arguments) = node.membership.accept_call(&call).await?;
            match call {
                Call::Ping | Call::CatchUp => {}
                Call::Refresh => node.membership.renew_soon(),
                Call::Take(shards, request) => {
                    return Ok(encode(&node.take_for_peer(&shards, &request).await?));
                }
                Call::Watch(shards, request) => node.watch_here(&shards, &request).await,
                Call::Run(number) => return node.run_encoded(number, arguments).await,
            }
            Ok(Vec::new())
        };
        CallError::encode_answer(answer.await)
    }

    /// Ends the node at once, with no word to its peers or the registry, as a crash would.
    pub fn abort(&self, reason: &str) {
        self.0.membership.finish(Err(reason.into()));
    }
}
