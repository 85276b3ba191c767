//! HTTP: connections, credentials and the route from a request to its API.

mod apis;
pub mod body;
pub mod connections;
mod eviction;
mod exchange;
pub mod gate;
mod localstack;
pub mod tls;
mod write_timeout;
