//! Calls to other nodes. This is the only place where a call is turned into bytes.
//!
//! A call is the receiver's id, the sender's catalog version, a [`Call`] and any arguments, in postcard. An answer is a
//! value followed by a zero, or a [`CallError`] followed by a one. Nodes of two releases meet in a rolling upgrade, so
//! add variants at the end and change none.

use std::mem::discriminant;
use std::time::Duration;

use fanwise_broker::ShardId;
use fanwise_model::{Error, Receive};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{LINGER, Member, Membership, NodeId, State, Undelivered};

/// Most calls and answers fit, and so are not copied as they grow.
const USUAL_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Ping,
    /// Shards have changed hands, so read the registry now.
    Refresh,
    /// Only has the receiver catch up with the sender's catalog, as every call but a ping does.
    CatchUp,
    /// Receives from these shards in turn. It waits only if there is just one.
    Take(Vec<ShardId>, Receive),
    /// Waits until a receive from one of these shards is worth trying.
    Watch(Vec<ShardId>, Receive),
    /// The router's operation of this number. A list of shards follows, each with its arguments.
    Run(u32),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum CallError {
    /// Nothing was done: ask again, perhaps elsewhere.
    NotHere,
    /// It may or may not have been done.
    Lost,
    Refused(Error),
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        match error {
            Error::Stopped | Error::Unavailable => Self::Lost,
            _ => Self::Refused(error),
        }
    }
}

/// For a single server, which has nowhere else to ask.
impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotHere => Self::Unavailable,
            CallError::Lost => Self::Stopped,
            CallError::Refused(error) => error,
        }
    }
}

impl CallError {
    pub fn not_understood() -> Self {
        let reason = "the nodes do not understand each other: finish upgrading them";
        Self::Refused(Error::Overloaded(reason.into()))
    }

    pub fn encode_answer(answer: Result<Vec<u8>, Self>) -> Vec<u8> {
        let (mut bytes, is_error) = answer.map_or_else(|it| (encode(&it), 1), |it| (it, 0));
        bytes.push(is_error);
        bytes
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(USUAL_BYTES)).expect("calls have known lengths")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CallError> {
    postcard::from_bytes(bytes).map_err(|_| CallError::not_understood())
}

/// Who to ask about a shard.
pub(crate) enum Owner {
    Here,
    Peer(Member),
    /// It is changing hands, or its owner does not answer.
    Nobody,
}

impl Owner {
    pub fn peer_id(&self) -> Option<NodeId> {
        match self {
            Self::Peer(peer) => Some(peer.id),
            Self::Here | Self::Nobody => None,
        }
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.peer_id() == other.peer_id()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ping {
    Answered,
    /// The peer may be slow, frozen or cut off.
    Missed,
    /// Its address refuses connections, or another node has it.
    Gone,
}

impl State {
    fn reaches(&self, peer: &Member) -> bool {
        self.view.member(peer.id).is_some() && !self.silent.contains(&peer.id)
    }
}

impl Membership {
    pub fn owner(&self, shard: ShardId) -> Owner {
        let state = self.0.state.read();
        if state.owned[shard.index()].is_some() {
            return Owner::Here;
        }
        let owner = state.view.owners[shard.index()].filter(|id| *id != state.id);
        match owner.and_then(|id| state.view.member(id)) {
            Some(peer) if state.reaches(peer) => Owner::Peer(peer.clone()),
            _ => Owner::Nobody,
        }
    }

    /// Waits for the answer for as long as the peer is a member and answers pings.
    pub async fn call_peer<T: DeserializeOwned>(
        &self,
        peer: &Member,
        call: &impl Serialize,
    ) -> Result<T, CallError> {
        let mut changes = self.route_changes();
        let is_reached = || self.0.state.read().reaches(peer);
        if !is_reached() {
            return Err(CallError::NotHere);
        }
        let gone = async {
            while changes.changed().await.is_ok() && is_reached() {}
            sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            answer = self.transmit(peer, call) => decode(&answer?),
            () = gone => Err(CallError::Lost),
        }
    }

    /// Has no deadline of its own.
    pub(super) async fn transmit(
        &self,
        peer: &Member,
        call: &impl Serialize,
    ) -> Result<Vec<u8>, CallError> {
        match self.exchange(peer, call).await {
            Ok(answer) => answer,
            Err(Undelivered::NotSent | Undelivered::Refused) => Err(CallError::NotHere),
            Err(Undelivered::Lost) => Err(CallError::Lost),
        }
    }

    pub(super) async fn ping(&self, peer: &Member, time: Duration) -> Ping {
        match timeout(time, self.exchange(peer, &Call::Ping)).await {
            Ok(Ok(Ok(_))) => Ping::Answered,
            Ok(Ok(Err(CallError::NotHere)) | Err(Undelivered::Refused)) => Ping::Gone,
            _ => Ping::Missed,
        }
    }

    async fn exchange(
        &self,
        peer: &Member,
        call: &impl Serialize,
    ) -> Result<Result<Vec<u8>, CallError>, Undelivered> {
        let call = encode(&(peer.id, self.catalog_version(), call));
        let mut answer = self.0.parts.network.call(&peer.address, call).await?;
        Ok(match answer.pop() {
            Some(0) => Ok(answer),
            _ => Err(decode(&answer).unwrap_or(CallError::Lost)),
        })
    }

    /// Reads a peer's call and gives it with its arguments, once this node knows every resource that the peer does.
    pub async fn accept_call<'a>(&self, bytes: &'a [u8]) -> Result<(Call, &'a [u8]), CallError> {
        let read = postcard::take_from_bytes::<(NodeId, u64, Call)>(bytes);
        let ((to, version, call), arguments) = read.map_err(|_| CallError::not_understood())?;
        // The node that was meant may have gone, and left its address to this one.
        if to != self.0.state.read().id {
            return Err(CallError::NotHere);
        }
        if !matches!(call, Call::Ping) {
            self.catch_up(version)
                .await
                .map_err(|_| CallError::NotHere)?;
        }
        Ok((call, arguments))
    }
}
