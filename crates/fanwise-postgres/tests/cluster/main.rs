//! The PostgreSQL store and registry, on a server that these tests start.

#[macro_use]
#[path = "../../../fanwise-store/tests/store/contract.rs"]
mod contract;
mod commits;
mod leases;
mod postgres;
#[allow(dead_code, reason = "the rest is for the embedded store")]
#[path = "../../../fanwise-store/tests/store/support.rs"]
mod support;

contract!(on_postgres, |check| check(&*crate::postgres::new_store()));
