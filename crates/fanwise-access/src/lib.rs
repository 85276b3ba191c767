//! Who is calling, and what they may do: keys, signatures, permissions, resource policies and allow lists.
//!
//! The server finds each request's [`Identity`] before any API sees it, and puts it among the request's extensions.
//! The API knows the action and the resource, and asks. Nothing here does I/O or reads a clock.

mod basic;
mod credentials;
mod hosts;
mod key;
pub mod oci_signature;
mod pattern;
pub mod policy;
mod public_key;
mod record;
mod refusal;
pub mod sigv4;
mod site;

pub use credentials::Credentials;
pub use hosts::{HostRule, is_private};
pub use key::{Identity, Key, Keys, Resource, Rule, Secret};
pub use pattern::{matches, matches_action};
pub use record::{Field, RequestRecord, Service};
pub use refusal::{Reason, Refusal};
pub use site::Site;

/// Among a request's extensions: the address at the other end of its connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub std::net::IpAddr);

fn header<'a, B>(request: &'a http::Request<B>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}
