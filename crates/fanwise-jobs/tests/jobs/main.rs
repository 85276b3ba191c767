//! Jobs on a real engine in virtual time. The real databases are tested through the binary, in `testing/sdk`.

mod bad_events;
mod crashes;
mod definitions;
mod edits;
mod faults;
mod inputs;
mod loads;
mod outputs;
mod restores;
mod starts;
mod world;
