//! HTTP: connections, credentials and the route from a request to its API.

mod apis;
mod body;
pub mod connections;
mod eviction;
mod exchange;
pub mod gate;
mod localstack;
mod quota;
pub mod tls;
mod write_timeout;
