//! Tests of the back ends and of what is built on them, through the public API.

mod backups;
#[macro_use]
mod contract;
mod crashes;
mod damage;
mod encryption;
mod folders;
mod space;
mod support;

contract!(in_memory, |check| check(
    &fanwise_store::MemoryStore::default()
));
contract!(encrypted, |check| {
    let dir = tempfile::tempdir().unwrap();
    check(&*crate::encryption::open_with(dir.path(), &[1]).unwrap())
});
contract!(embedded, |check| {
    let dir = tempfile::tempdir().unwrap();
    check(&crate::support::open(dir.path()).unwrap())
});
