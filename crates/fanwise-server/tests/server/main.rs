//! A whole server inside the test's process, reached over HTTP.

#![recursion_limit = "256"]

mod declared;
mod life_cycle;
mod reset;
mod support;
